//! `dvgate init` and `dvgate check`, run as the real binary against the simulator.

mod measure;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use dvgate::simulator::{Application, IDENTITY_HEADER, Settings, Simulator, Standing};
use tempfile::{TempDir, tempdir};
use tokio::process::Command;

const TENANT: &str = "aaaabbbb-0000-cccc-1111-dddd2222eeee";
const SECRET: &str = "ab+c/d=e&f%41~";

/// An empty folder, and an environment with the users `one` and `two`.
struct Desk {
    folder: TempDir,
    simulator: Simulator,
}

struct Run {
    succeeded: bool,
    output: String,
}

fn user(client_id: &str) -> Application {
    Application::new(client_id).secret(SECRET)
}

impl Desk {
    async fn new() -> Self {
        let settings = Settings {
            tenant_id: Some(TENANT.into()),
            registered_only: true,
            ..Settings::default()
        };
        let simulator = Simulator::start(settings).await.unwrap();
        simulator.register(user("one"));
        simulator.register(user("two"));
        Self {
            folder: tempdir().unwrap(),
            simulator,
        }
    }

    async fn initialized() -> Self {
        let desk = Self::new().await;
        let url = desk.simulator.url();
        let init =
            format!("init --url {url}/ --tenant-id {TENANT} --client-id one --client-id two");
        desk.run(&init).await.succeeds_with(&["dvgate check"]);
        desk
    }

    async fn run(&self, arguments: &str) -> Run {
        let secrets = [("APP1_SECRET", SECRET), ("APP2_SECRET", SECRET)];
        self.run_with(arguments, &secrets).await
    }

    async fn run_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Run {
        let output = Command::new(env!("CARGO_BIN_EXE_dvgate"))
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env_clear()
            .env("RUST_LOG", "trace")
            // With both set, a managed identity asks the simulator and not the machine's own service.
            .env("IDENTITY_ENDPOINT", self.simulator.identity_endpoint())
            .env("IDENTITY_HEADER", IDENTITY_HEADER)
            .envs(variables.iter().copied())
            .stdin(Stdio::null())
            .output()
            .await
            .unwrap();
        let succeeded = output.status.success();
        let output = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        for secret in [SECRET, IDENTITY_HEADER, "simulated.", "dvg_"] {
            assert!(!output.contains(secret), "{output}");
        }
        Run { succeeded, output }
    }

    fn file(&self) -> String {
        fs::read_to_string(self.folder.path().join("dvgate.toml")).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn edit(&self, from: &str, to: &str) {
        assert!(self.file().contains(from));
        self.write("dvgate.toml", &self.file().replace(from, to));
    }
}

impl Run {
    #[track_caller]
    fn succeeds_with(&self, phrases: &[&str]) {
        let said = phrases.iter().all(|phrase| self.output.contains(phrase));
        assert!(self.succeeded && said, "{phrases:?}\n{}", self.output);
    }

    #[track_caller]
    fn fails_with(&self, phrases: &[&str]) {
        let said = phrases.iter().all(|phrase| self.output.contains(phrase));
        assert!(!self.succeeded && said, "{phrases:?}\n{}", self.output);
    }
}

#[tokio::test]
async fn init_needs_only_the_simulators_address() {
    let mut desk = Desk::new().await;
    desk.simulator = Simulator::start(Settings::default()).await.unwrap();
    let init = format!("init --url {}", desk.simulator.url());
    desk.run_with(&init, &[]).await.succeeds_with(&[]);
    desk.run_with("check", &[])
        .await
        .succeeds_with(&["ok    app1", "ok    app3"]);
}

#[tokio::test]
async fn init_writes_a_private_file_with_a_fresh_key_and_never_overwrites() {
    let (desk, other) = (Desk::initialized().await, Desk::initialized().await);
    let key = |file: String| {
        file.lines()
            .find(|line| line.starts_with("key"))
            .unwrap()
            .to_owned()
    };
    assert_ne!(key(desk.file()), key(other.file()));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let file = fs::metadata(desk.folder.path().join("dvgate.toml")).unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600);
    }

    let before = desk.file();
    let again = format!("init --url {}", desk.simulator.url());
    desk.run(&again).await.fails_with(&["already exists"]);
    assert_eq!(desk.file(), before);
}

#[tokio::test]
async fn init_writes_nothing_from_missing_or_bad_answers() {
    let desk = Desk::new().await;
    for (flags, cause) in [
        ("--tenant-id t", "pass --url"),
        (
            "--url https://contoso.example --tenant-id t",
            "pass --client-id",
        ),
        (
            "--url http://contoso.example --tenant-id t --client-id a",
            "https",
        ),
        (
            "--url https://contoso.example --tenant-id t\"\n#x --client-id a",
            "`tenant_id`",
        ),
        (
            "--url https://contoso.example --tenant-id t --client-id a --client-id a",
            "duplicate",
        ),
    ] {
        desk.run(&format!("init {flags}"))
            .await
            .fails_with(&[cause]);
        assert_eq!(fs::read_dir(&desk.folder).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_real_environment_gets_no_stand_in_secret() {
    let desk = Desk::new().await;
    let init = "init --url https://contoso.example --tenant-id t --client-id a";
    desk.run_with(init, &[])
        .await
        .succeeds_with(&["export APP1_SECRET"]);
    desk.run_with("check --offline", &[])
        .await
        .fails_with(&["line 28", "APP1_SECRET is not set"]);
}

#[tokio::test]
async fn check_passes_a_sound_pool_each_time_and_offline_calls_nothing() {
    let desk = Desk::initialized().await;
    desk.run("check --offline")
        .await
        .succeeds_with(&["is valid"]);
    assert_eq!(desk.simulator.stats().total.token_requests, 0);
    for _ in 0..3 {
        let rows = ["ok    app1 (one)", "ok    app2 (two)", "Integration"];
        desk.run("check").await.succeeds_with(&rows);
    }
}

#[tokio::test]
async fn check_gives_the_cause_and_the_fix_for_a_user_that_is_set_up_wrongly() {
    let desk = Desk::initialized().await;
    let two = || user("two");
    for (application, cause, fix) in [
        (two().secret("another"), "secret is wrong", "current secret"),
        (
            two().standing(Standing::SecretExpired),
            "has expired",
            "create a new one",
        ),
        (
            two().standing(Standing::Disabled),
            "application is disabled",
            "enable",
        ),
        (
            two().standing(Standing::NotAUser),
            "not a user",
            "Application users",
        ),
        (
            two().standing(Standing::UserDisabled),
            "user is disabled",
            "activate",
        ),
        (two().roles(&[]), "no security role", "assign"),
        (
            two().roles(&["Sales"]),
            r#"roles {"Sales"}, but app1 has {"Integration"}"#,
            "same roles",
        ),
        (
            Application {
                business_unit: Some("North".into()),
                ..two()
            },
            "has the business unit",
            "same business unit",
        ),
        (
            Application {
                column_security_profiles: vec!["Salaries".into()],
                ..two()
            },
            r#"profiles {"Salaries"}, but app1 has {}"#,
            "same column security profiles",
        ),
        (
            two().same_user_as("one"),
            "same user as app1",
            "its own application",
        ),
    ] {
        desk.simulator.register(application);
        let expected = ["ok    app1", "FAIL  app2", cause, fix, "1 problem."];
        desk.run("check").await.fails_with(&expected);
    }
}

#[tokio::test]
async fn check_recognises_a_secrets_id_in_place_of_its_value() {
    let desk = Desk::initialized().await;
    let id = "99998888-7777-6666-5555-444433332222";
    let run = desk
        .run_with("check", &[("APP1_SECRET", id), ("APP2_SECRET", SECRET)])
        .await;
    run.fails_with(&[
        "FAIL  app1",
        "the secret's ID",
        "secret's Value",
        "ok    app2",
    ]);
    assert!(!run.output.contains(id));
}

#[tokio::test]
async fn check_gives_the_cause_for_a_wrong_setting() {
    for (from, to, cause) in [
        (TENANT, "another", "the tenant was not found"),
        ("\"two\"", "'three'", "no application with this client id"),
        (
            "# requests = 6000",
            "execution = '1h'",
            "`execution` is 3600s, but",
        ),
        (
            "# requests = 6000",
            "scope = 'https://another/.default'",
            "does not accept the token",
        ),
        (
            "/\"\ntenant_id",
            "/elsewhere\"\ntenant_id",
            "is not Dataverse's",
        ),
    ] {
        let desk = Desk::initialized().await;
        desk.edit(from, to);
        desk.run("check").await.fails_with(&["FAIL", cause, "fix:"]);
    }
}

#[tokio::test]
async fn one_busy_user_is_not_taken_for_a_lower_limit() {
    let desk = Desk::initialized().await;
    desk.edit("# requests = 6000", "execution = '1200s'");
    desk.simulator.spend("one", 5000, Duration::from_secs(1000));
    desk.run("check").await.succeeds_with(&[]);
}

#[tokio::test]
async fn a_request_cap_may_exceed_what_one_web_server_advertises() {
    let desk = Desk::initialized().await;
    desk.edit("# requests = 6000", "requests = 18000");
    desk.run("check").await.succeeds_with(&[]);
}

#[tokio::test]
async fn a_managed_identity_gets_its_token_from_the_host() {
    let desk = Desk::initialized().await;
    desk.edit("client_secret =", "managed_identity = true #");
    desk.edit("tenant_id =", "# tenant_id =");
    desk.run_with("check", &[])
        .await
        .succeeds_with(&["ok    app1", "ok    app2"]);
    assert_eq!(desk.simulator.stats().users["two"].token_requests, 1);

    desk.edit("\"two\"", "'unassigned'");
    desk.run_with("check", &[])
        .await
        .fails_with(&["answered 400", "assign the identity"]);
}

#[tokio::test]
async fn every_example_is_valid() {
    let desk = Desk::new().await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default()
        .self_signed(&key)
        .unwrap();
    for name in ["tls/cert.pem", "tls/key.pem", "secrets/app1.pem"] {
        desk.write(name, &(certificate.pem() + &key.serialize_pem()));
    }
    desk.write("secrets/portal", &"p".repeat(32));
    desk.write("secrets/import", &"i".repeat(32));
    let long = "k".repeat(32);
    let secrets = [
        "APP1_SECRET",
        "APP2_SECRET",
        "MOBILE_KEY",
        "ERP_API_KEY",
        "LOGIC_APP_KEY",
    ];
    let mut variables = secrets.map(|name| (name, &*long)).to_vec();
    variables.push(("DATABASE_URL", "postgres://127.0.0.1/dvgate"));

    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap();
    let examples: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        desk.write("dvgate.toml", &fs::read_to_string(example).unwrap());
        desk.run_with("check --offline", &variables)
            .await
            .succeeds_with(&["is valid"]);
    }
}

#[tokio::test]
async fn completions_name_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let mut command = crate::support::dvgate(&format!("completions {shell}"));
        let (succeeded, script) = crate::support::outcome(&mut command, "").await;
        assert!(
            succeeded && script.contains("export") && script.contains("dry-run"),
            "{shell}"
        );
    }
}
