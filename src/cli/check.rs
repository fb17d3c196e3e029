//! `dvgate check`: finds set-up mistakes, and says how to mend each.

mod measure;
mod probe;

use std::fmt::Debug;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use futures_util::{StreamExt, stream};

use self::measure::Measurements;
use self::probe::{Finding, User};
use crate::config::{Config, CredentialConfig, PoolConfig, PoolKind};

const PROBES_AT_ONCE: usize = 8;

/// Validate the configuration, and try each credential
#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", default_value = "dvgate.toml")]
    config: PathBuf,
    /// Validate the file only, and call nothing
    #[arg(long)]
    offline: bool,
    /// Also find out how each environment behaves: reads only, under a tenth of one budget
    #[arg(long, conflicts_with = "offline")]
    measure: bool,
    /// Print just the measurements, as JSON without a name, address or row
    #[arg(long, requires = "measure")]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let mut report = Report {
        out: match args.json {
            true => Box::new(io::sink()),
            false => Box::new(io::stdout()),
        },
        problems: 0,
    };
    writeln!(report.out, "{} is valid.", args.config.display())?;

    // Kept across pools, which count their users' budgets apart.
    let mut earlier = Vec::new();
    let mut measured = Vec::new();
    for pool in &config.pools {
        writeln!(
            report.out,
            "\nPool {}: {}/ goes to {}",
            pool.name, pool.prefix, pool.url
        )?;
        let first = earlier.len();
        let mut probes = stream::iter(&pool.credentials)
            .map(async |credential| {
                let outcome = if args.offline {
                    None
                } else {
                    Some(probe::run(pool, credential).await)
                };
                (credential, outcome)
            })
            .buffered(PROBES_AT_ONCE);
        while let Some((credential, outcome)) = probes.next().await {
            let label = label(credential);
            match outcome {
                None => report.row("-", &label, "not tried")?,
                Some(Err(problem)) => report.problem(&label, &problem)?,
                Some(Ok(None)) => report.row("ok", &label, "got a token")?,
                Some(Ok(Some(user))) => {
                    let member = Member {
                        pool,
                        credential,
                        user,
                    };
                    match member.conflict(&earlier) {
                        Some(problem) => report.problem(&label, &problem)?,
                        None => report.row("ok", &label, &member.user.to_string())?,
                    }
                    earlier.push(member);
                }
            }
        }
        if let Some(problem) = execution_above_advertised(pool, &earlier[first..]) {
            report.problem("limits", &problem)?;
        }
        if args.measure && pool.kind == PoolKind::Dataverse {
            writeln!(
                report.out,
                "\nMeasuring pool {}, for up to a minute:",
                pool.name
            )?;
            let users: Vec<_> = earlier[first..].iter().map(|it| &it.user).collect();
            let measurements = measure::run(pool, &users).await;
            write!(report.out, "{measurements}")?;
            measured.push(measurements);
        }
    }
    for warning in config.expiries().filter_map(|it| it.warning()) {
        writeln!(report.out, "\nWarning: {warning}")?;
    }
    if args.json {
        print_json(&measured, report.problems)?;
    }

    let callers: Vec<_> = config.callers.iter().map(|caller| &*caller.name).collect();
    writeln!(report.out, "\nCallers: {}", callers.join(", "))?;
    Ok(report.finish()?)
}

fn print_json(pools: &[Measurements], problems: usize) -> io::Result<()> {
    if problems > 0 {
        eprintln!("The set-up has problems. Run `dvgate check` to see them.");
    }
    let version = env!("CARGO_PKG_VERSION");
    let document = serde_json::json!({ "version": version, "problems": problems, "pools": pools });
    writeln!(io::stdout(), "{document:#}")
}

fn label(credential: &CredentialConfig) -> String {
    match credential.client_id().filter(|id| **id != credential.name) {
        Some(id) => format!("{} ({id})", credential.name),
        None => credential.name.to_string(),
    }
}

/// A credential that works.
struct Member<'a> {
    pool: &'a PoolConfig,
    credential: &'a CredentialConfig,
    user: User,
}

impl Member<'_> {
    fn conflict(&self, earlier: &[Self]) -> Option<Finding> {
        let same_user =
            |other: &&Self| other.pool.url == self.pool.url && other.user.id == self.user.id;
        if let Some(twin) = earlier.iter().find(same_user) {
            return Some(Finding::new(
                format!(
                    "is the same user as {} of pool {}, so together they overrun its limits",
                    twin.credential.name, twin.pool.name
                ),
                "give each credential its own application and application user",
            ));
        }
        let roles = || self.differs(earlier, "roles", |it| it.roles.as_ref());
        let unit = || self.differs(earlier, "business unit", |it| it.business_unit.as_ref());
        let profiles = || {
            self.differs(earlier, "column security profiles", |it| {
                it.profiles.as_ref()
            })
        };
        roles().or_else(unit).or_else(profiles)
    }

    /// Compares one of its rights with those of the pool's first user for whom they are known.
    fn differs<T: PartialEq + Debug>(
        &self,
        earlier: &[Self],
        what: &str,
        of: impl Fn(&User) -> Option<&T>,
    ) -> Option<Finding> {
        let own = of(&self.user)?;
        let mut peers = earlier.iter().filter(|it| it.pool.name == self.pool.name);
        let (peer, theirs) = peers.find_map(|it| Some((&it.credential.name, of(&it.user)?)))?;
        (own != theirs).then(|| {
            Finding::new(
                format!("has the {what} {own:?}, but {peer} has {theirs:?}"),
                format!("give all users of a pool the same {what}, or a call's result depends on who carries it"),
            )
        })
    }
}

/// The environment tells only what is left of a budget. The idlest user's figure stands for the
/// limit, with some slack for calls made a moment ago, such as those of an earlier check.
fn execution_above_advertised(pool: &PoolConfig, members: &[Member]) -> Option<Finding> {
    let remaining = members.iter().filter_map(|it| it.user.remaining.execution);
    let (configured, advertised) = (pool.execution?.as_secs(), remaining.max()?.as_secs());
    let slack = (configured / 10).max(10);
    (configured.saturating_sub(advertised) > slack).then(|| {
        Finding::new(
            format!("`execution` is {configured}s, but the environment advertises {advertised}s"),
            "lower `execution`; or, if these users are busy now, check again when they are idle",
        )
    })
}

struct Report {
    out: Box<dyn Write>,
    problems: usize,
}

impl Report {
    fn row(&mut self, verdict: &str, subject: &str, text: &str) -> io::Result<()> {
        writeln!(self.out, "  {verdict:<4}  {subject}: {text}")
    }

    fn problem(&mut self, subject: &str, problem: &Finding) -> io::Result<()> {
        self.problems += 1;
        self.row("FAIL", subject, &problem.cause)?;
        self.row("", "fix", &problem.fix)
    }

    fn finish(mut self) -> io::Result<ExitCode> {
        match self.problems {
            0 => return Ok(ExitCode::SUCCESS),
            1 => writeln!(self.out, "\n1 problem.")?,
            count => writeln!(self.out, "\n{count} problems.")?,
        }
        Ok(ExitCode::FAILURE)
    }
}
