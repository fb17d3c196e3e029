//! Writes the configuration of a test.

use std::fmt::Write;

use dvgate::simulator::Simulator;

/// The key of the caller `tester`.
pub const KEY: &str = "tester-key-0123456789abcdef0123456789";

/// A Dataverse pool `crm` of the users `app1`, `app2` and so on, and a caller `tester`.
#[derive(Clone, Default)]
pub struct Plan {
    users: usize,
    url: Option<String>,
    top: String,
    pool: String,
    caller: String,
    tables: String,
}

impl Plan {
    pub fn users(users: usize) -> Self {
        Self {
            users,
            ..Self::default()
        }
    }

    /// Points the pool elsewhere than at the simulator, which still issues the tokens.
    pub fn url(mut self, url: &str) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Adds top-level keys.
    pub fn top(mut self, keys: &str) -> Self {
        writeln!(self.top, "{keys}").unwrap();
        self
    }

    /// Adds keys to the pool.
    pub fn pool(mut self, keys: &str) -> Self {
        writeln!(self.pool, "{keys}").unwrap();
        self
    }

    /// Adds keys to the caller.
    pub fn caller(mut self, keys: &str) -> Self {
        writeln!(self.caller, "{keys}").unwrap();
        self
    }

    /// Adds whole tables, such as another `[[pool]]`. `{legacy}` stands for the legacy API's URL.
    pub fn tables(mut self, tables: &str) -> Self {
        writeln!(self.tables, "{tables}").unwrap();
        self
    }

    /// Adds an http pool `erp` under `/erp`, which is serial unless `keys` say otherwise.
    pub fn erp(self, url: &str, keys: &str) -> Self {
        self.tables(&format!(
            "[[pool]]\nname = 'erp'\nkind = 'http'\nprefix = '/erp'\nurl = '{url}'\n{keys}"
        ))
    }

    pub fn toml(&self, simulator: &Simulator) -> String {
        let Self {
            top, pool, caller, ..
        } = self;
        let url = self.url.clone().unwrap_or_else(|| simulator.url());
        let token_url = simulator.token_url();
        let tables = self.tables.replace("{legacy}", &simulator.legacy_url());
        // Where there are several pools, a caller that names none gets them all.
        let pools = tables
            .split("[[pool]]")
            .skip(1)
            .filter_map(|table| table.split(['\'', '"']).nth(1));
        let pools: Vec<_> = ["crm"].into_iter().chain(pools).collect();
        let grant = |table: &str| match pools.len() == 1
            || table.split("[[").next().unwrap().contains("pools =")
        {
            true => table.to_owned(),
            false => format!("\npools = {pools:?}\n{table}"),
        };
        let mut callers = tables.split("[[caller]]");
        let first = callers.next().unwrap().to_owned();
        let (caller, tables) = (
            grant(caller),
            callers.fold(first, |all, it| all + "[[caller]]" + &grant(it)),
        );
        let credentials: String = (1..=self.users)
            .map(|n| format!("[[pool.credential]]\nclient_id = 'app{n}'\nclient_secret = 'secret-of-app{n}'\n"))
            .collect();
        format!(
            "listen = '127.0.0.1:0'\nadmin_listen = '127.0.0.1:0'\n{top}\n\
             [[pool]]\nname = 'crm'\nurl = '{url}'\ntoken_url = '{token_url}'\n{pool}\n{credentials}\n\
             [[caller]]\nname = 'tester'\nkey = '{KEY}'\n{caller}\n{tables}"
        )
    }
}
