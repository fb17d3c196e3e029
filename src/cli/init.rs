//! `dvgate init`: a first configuration file.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use url::Url;

use crate::config::{Config, is_loopback};
use crate::os;

/// Write a commented configuration file with a fresh caller key
#[derive(clap::Args)]
pub struct Args {
    /// The file to write; it must not exist
    #[arg(long, value_name = "FILE", default_value = "dvgate.toml")]
    config: PathBuf,
    /// The environment, such as https://contoso.crm.dynamics.com, or the address of `dvgate simulate`
    #[arg(long)]
    url: Option<String>,
    /// The Directory (tenant) ID of the applications
    #[arg(long, value_name = "ID")]
    tenant_id: Option<String>,
    /// The Application (client) ID of an application user; repeat it for each
    #[arg(long = "client-id", value_name = "ID", value_delimiter = ',')]
    client_ids: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.config.clone();
    let shown = path.display();
    ensure!(
        path.symlink_metadata().is_err(),
        "{shown} already exists; edit it, or name another file with --config"
    );
    let draft = Draft::complete(args)?;
    // The real secrets are not in the environment yet.
    Config::parse(&draft.render(true), &path).map_err(|error| anyhow!(error.message))?;

    os::create_private(&path)
        .and_then(|mut file| file.write_all(draft.render(draft.simulated).as_bytes()))
        .with_context(|| format!("cannot write {shown}"))?;

    let mut out = io::stdout();
    writeln!(
        out,
        "Wrote {shown}. It holds a caller's key, so keep it private. Next:\n"
    )?;
    if !draft.simulated {
        for (n, client_id) in (1..).zip(&draft.client_ids) {
            let start = if cfg!(windows) { "$env:" } else { "export " };
            writeln!(
                out,
                "  {start}APP{n}_SECRET='<Value of the secret of {client_id}>'"
            )?;
        }
    }
    let quote = if cfg!(windows) { "''" } else { r"'\''" };
    let file = format!("'{}'", shown.to_string().replace('\'', quote));
    let call = match cfg!(windows) {
        true => format!(
            r#"$KEY = (Select-String '^key' {file}).Line.Split('"')[1]{}"#,
            "\n  curl.exe"
        ),
        false => format!(r#"KEY=$(grep '^key' {file} | cut -d'"' -f2){}"#, "\n  curl"),
    };
    writeln!(
        out,
        r#"  dvgate check --config {file}
  dvgate serve --config {file}

and, from another terminal:

  {call} -H "Authorization: Bearer $KEY" http://127.0.0.1:8080/api/data/v9.2/WhoAmI"#
    )?;
    Ok(ExitCode::SUCCESS)
}

struct Draft {
    url: String,
    tenant_id: String,
    client_ids: Vec<String>,
    key: String,
    /// On loopback there is only the simulator, which takes any application and any secret.
    simulated: bool,
}

impl Draft {
    fn complete(args: Args) -> anyhow::Result<Self> {
        let url = match args.url {
            Some(url) => url,
            None => ask(
                "Environment URL (https://contoso.crm.dynamics.com)",
                "--url",
            )?,
        };
        let simulated = Url::parse(&url).is_ok_and(|url| is_loopback(&url));
        let tenant_id = match args.tenant_id {
            Some(id) => id,
            None if simulated => "simulated".into(),
            None => ask("Directory (tenant) ID", "--tenant-id")?,
        };
        let client_ids = match args.client_ids {
            ids if !ids.is_empty() => ids,
            _ if simulated => ["app1", "app2", "app3"].map(String::from).into(),
            _ => ask(
                "Application (client) IDs, with spaces between",
                "--client-id",
            )?
            .split([' ', ',', '\t'])
            .filter(|id| !id.is_empty())
            .map(String::from)
            .collect(),
        };
        let mut key = [0; 33];
        aws_lc_rs::rand::fill(&mut key).map_err(|_| anyhow!("the system has no randomness"))?;
        Ok(Self {
            url,
            tenant_id,
            client_ids,
            key: format!("dvg_{}", BASE64_URL_SAFE_NO_PAD.encode(key)),
            simulated,
        })
    }

    fn render(&self, stand_in_secrets: bool) -> String {
        let quoted = |text: &str| toml::Value::from(text.trim());
        let default = if stand_in_secrets {
            r#", default = "simulated""#
        } else {
            ""
        };
        let credential = |(n, client_id): (u32, &String)| {
            format!(
                "[[pool.credential]]\n\
                 name = \"app{n}\"\n\
                 client_id = {}\n\
                 client_secret = {{ env = \"APP{n}_SECRET\"{default} }}\n\n",
                quoted(client_id)
            )
        };
        format!(
            include_str!("init.template"),
            url = quoted(&self.url),
            tenant_id = quoted(&self.tenant_id),
            credentials = (1..)
                .zip(&self.client_ids)
                .map(credential)
                .collect::<String>(),
            key = self.key,
        )
    }
}

fn ask(question: &str, flag: &str) -> anyhow::Result<String> {
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask at; pass {flag}"
    );
    loop {
        eprint!("{question}: ");
        let answer = io::stdin()
            .lines()
            .next()
            .context("no answer; nothing was written")??;
        if !answer.trim().is_empty() {
            return Ok(answer.trim().into());
        }
    }
}
