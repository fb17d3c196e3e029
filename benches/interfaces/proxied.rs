//! Times calls through the gateway, and through nginx as a proxy that checks and rewrites nothing.

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use dvgate::simulator::{DEFAULT_TENANT, Settings, Simulator};
use reqwest::{Certificate, Client};
use serde_json::Value;
use tempfile::TempDir;

use crate::calls::{Call, GATEWAY, Proof, Wire};
use crate::canned::Canned;
use crate::content::{API, gunzip};
use crate::load::{Load, MEASURED};
use crate::support::gateway::{KEY, Launch};
use crate::support::nginx::nginx_proxy_with;
use crate::support::process::Server;
use crate::support::table::{heading, row};

/// The proxies take turns, so that a slow moment of the machine hits them alike.
const ROUNDS: usize = 2;
const SECONDS: f64 = 0.5;
const APPLICATION: &str = "33334444-dddd-5555-eeee-6666ffff7777";
const AUDIENCE: &str = "api://dvgate";

pub async fn compare(title: &str, calls: fn(&str) -> Vec<Call>) -> Result<()> {
    let rig = Rig::start().await?;
    let columns = [
        "",
        "Calls a second",
        "Against nginx",
        "CPU a call",
        "nginx's",
        "Peak memory",
    ];
    heading(&format!("{title}, on one core"), &columns);
    for call in calls(&rig.upstream.url()) {
        rig.time(&call).await.context(call.name)?;
    }
    Ok(())
}

struct Rig {
    upstream: Canned,
    entra: Simulator,
    client: Client,
    folder: TempDir,
}

impl Rig {
    async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let pem = issued.cert.pem() + &issued.signing_key.serialize_pem();
        fs::write(folder.path().join("tls.pem"), pem)?;
        let trusted = [Certificate::from_der(issued.cert.der())?];
        let client = Client::builder().no_proxy().tls_certs_only(trusted);
        Ok(Self {
            upstream: Canned::start().await?,
            entra: Simulator::start(Settings::default()).await?,
            client: client.build()?,
            folder,
        })
    }

    fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    async fn time(&self, call: &Call) -> Result<()> {
        self.upstream.answer.store(call.answer.clone().into());
        fs::write(self.path("body"), &call.body.bytes)?;
        let (gateway, nginx) = (self.gateway(call).await?, self.nginx(call).await?);
        let mut headers = vec![("authorization", self.prove(call.proof, &gateway).await?)];
        headers.extend(call.body.headers.iter().map(|&(n, v)| (n, v.into())));
        headers.extend(
            call.accepts_gzip
                .then(|| ("accept-encoding", "gzip".into())),
        );
        self.check(call, &headers, &gateway).await?;

        let mut entrants = Vec::new();
        for server in [&gateway, &nginx] {
            let load = self.load(call, &headers, server);
            let calls = load.calls_in(SECONDS).await?;
            entrants.push((server, load, calls, server.cpu_time()?, 0.0));
        }
        for _ in 0..ROUNDS {
            for (_, load, calls, _, best) in &mut entrants {
                *best = load.run(*calls).await?.max(*best);
            }
        }
        let figures = |entrant: usize| {
            let (server, _, calls, cpu_before, best) = &entrants[entrant];
            let cpu = (server.cpu_time()? - *cpu_before) / (calls * ROUNDS) as u32;
            anyhow::Ok((best, cpu))
        };
        let ((rate, cpu), (peer_rate, peer_cpu)) = (figures(0)?, figures(1)?);
        row(&[
            call.name.clone(),
            format!("{rate:.0}"),
            format!("{:.2}", rate / peer_rate),
            format!("{cpu:.1?}"),
            format!("{peer_cpu:.1?}"),
            format!("{:.0} MiB", gateway.peak_memory_mib()?),
        ]);
        Ok(())
    }

    async fn gateway(&self, call: &Call) -> Result<Server> {
        let (authority, pem) = (self.entra.url(), self.path("tls.pem"));
        let mut top = format!(
            "public_url = '{GATEWAY}'
            [[caller]]
            name = 'logic-app'
            [caller.entra]
            tenant_id = '{DEFAULT_TENANT}'
            client_id = '{APPLICATION}'
            audience = '{AUDIENCE}'
            authority = '{authority}'\n"
        );
        if call.wire != Wire::Plain {
            top += &format!("[tls]\ncertificate = '{pem}'\nkey = '{pem}'");
        }
        let pool = "requests = 1_000_000_000";
        let upstream = self.upstream.url();
        let launch = Launch {
            top: &top,
            pool,
            ..Launch::new(MEASURED, &upstream, 20)
        };
        launch.start().await
    }

    /// It codes and decodes where the caller needs that, and spools bodies as it does by default.
    async fn nginx(&self, call: &Call) -> Result<Server> {
        let pem = self.path("tls.pem");
        let http = format!(
            "ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;
            gzip on; gzip_types application/json; gunzip on;
            client_max_body_size 0; client_body_buffer_size 2m; client_body_temp_path bodies;
            proxy_buffer_size 64k; proxy_buffers 8 64k; proxy_temp_path answers;"
        );
        let listen = match call.wire {
            Wire::Plain => "",
            _ => "ssl http2",
        };
        nginx_proxy_with(listen, MEASURED, self.upstream.address, &http, "").await
    }

    async fn prove(&self, proof: Proof, gateway: &Server) -> Result<String> {
        let bearer = |token: &str| format!("Bearer {token}");
        Ok(match proof {
            Proof::Key => bearer(KEY),
            Proof::Basic => format!("Basic {}", BASE64_STANDARD.encode(format!("bench:{KEY}"))),
            Proof::Entra => bearer(&self.entra.sign(&self.entra.claims(APPLICATION, AUDIENCE))),
            Proof::Issued => {
                let request = self.client.post(gateway.url() + "/any/oauth2/v2.0/token");
                let form = [("grant_type", "client_credentials"), ("scope", GATEWAY)];
                let request = request.basic_auth("bench", Some(KEY)).form(&form);
                let answer: Value = request.send().await?.json().await?;
                bearer(answer["access_token"].as_str().context("no token")?)
            }
        })
    }

    /// h2load looks at no body, so one call shows that the gateway does the whole job.
    async fn check(&self, call: &Call, headers: &[(&str, String)], gateway: &Server) -> Result<()> {
        let mut request = self.client.request(call.method.clone(), url(call, gateway));
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let answer = request.body(call.body.bytes.clone()).send().await?;
        let mut got = answer.error_for_status()?.bytes().await?;
        let mut expected = call.answer.bytes.clone();
        if call.accepts_gzip {
            got = gunzip(&got)?;
        }
        if call.answer.is_gzipped() {
            expected = gunzip(&expected)?;
        }
        if let Ok(text) = str::from_utf8(&expected) {
            expected = text.replace(&self.upstream.url(), GATEWAY).into();
        }
        ensure!(got == expected, "the answer is not the upstream's");
        Ok(())
    }

    fn load(&self, call: &Call, headers: &[(&str, String)], server: &Server) -> Load {
        let header = |(name, value): &(_, _)| format!("--header={name}: {value}");
        let mut options: Vec<_> = headers.iter().map(header).collect();
        options.push(format!("--header=:method: {}", call.method));
        if !call.body.bytes.is_empty() {
            options.push(format!("--data={}", self.path("body")));
        }
        let mut groups = "X25519";
        if let Wire::FreshTls(offered) = call.wire {
            groups = offered;
            options.push("--header=connection: close".into());
        }
        options.push(format!("--groups={groups}"));
        options.push(match call.wire {
            Wire::Http2(streams) => format!("--max-concurrent-streams={streams}"),
            _ => "--h1".into(),
        });
        Load {
            url: url(call, server),
            connections: call.connections,
            options,
        }
    }
}

fn url(call: &Call, server: &Server) -> String {
    let scheme = match call.wire {
        Wire::Plain => "http",
        _ => "https",
    };
    let root = if call.path.starts_with('/') {
        ""
    } else {
        &format!("{API}/")
    };
    format!("{scheme}://{}{root}{}", server.address, call.path)
}
