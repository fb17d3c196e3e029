//! The configuration file: defaults, files as people save them, and what each mistake is told.

use std::fs;
use std::time::Duration;

use dvgate::config::{
    Config, ConfigError, Grant, Identity, PoolKind, Proof, Secret, StoreLocation,
};
use dvgate::dataverse::{Privilege, Privileges};
use tempfile::tempdir;

const SECRET: &str = "ab+c/d=e&f%41~";
const KEY: &str = "0123456789abcdefghijklmnopqrstuv";
const TENANT: &str = "aaaabbbb-0000-cccc-1111-dddd2222eeee";
const CLIENT: &str = "00001111-aaaa-2222-bbbb-3333cccc4444";
const URL: &str = "https://contoso.crm.dynamics.com";

/// A valid file, with a comment wherever a test may add lines.
fn sample() -> String {
    format!(
        r#"#top
[[pool]]
name = "crm"
url = "{URL}"
tenant_id = "{TENANT}"
#pool
[[pool.credential]]
client_id = "{CLIENT}"
client_secret = "{SECRET}"
#credential
[[caller]]
name = "mobile"
key = "{KEY}"
#caller
"#
    )
}

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, "/etc/dvgate/dvgate.toml")
}

fn token_url(config: &Config) -> &str {
    match &config.pools[0].credentials[0].grant {
        Grant::ClientCredentials { token_url, .. } => token_url.as_str(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn defaults_depend_on_the_kind_of_pool() {
    let legacy = "pools = ['crm', 'erp']\n[[pool]]\nname = 'erp'\nkind = 'http'\nurl = 'http://erp/api/'\nprefix = '/erp/'";
    let config = parse(&(sample() + legacy)).unwrap();
    assert_eq!(
        config.store,
        StoreLocation::Sqlite("/etc/dvgate/dvgate.db".into())
    );
    assert_eq!(config.listen.to_string(), "127.0.0.1:8080");
    assert_eq!(config.job_retention, Duration::from_hours(7 * 24));

    let (crm, erp) = (&config.pools[0], &config.pools[1]);
    assert_eq!(
        (crm.kind, crm.concurrency, crm.requests),
        (PoolKind::Dataverse, 52, None)
    );
    assert_eq!(
        [crm.window, crm.max_wait, crm.timeout].map(|d| d.as_secs()),
        [300, 90, 600]
    );
    assert_eq!(crm.execution, None);
    assert_eq!(
        (&*crm.prefix, &*crm.scope),
        ("", &*format!("{URL}/.default"))
    );
    assert_eq!(&*crm.credentials[0].name, CLIENT);

    assert!(erp.is_serial() && !crm.is_serial());
    assert_eq!((erp.requests, erp.execution), (None, None));
    assert_eq!([erp.timeout, erp.settle].map(|d| d.as_secs()), [60, 10]);
    assert_eq!((erp.url.as_str(), &*erp.prefix), ("http://erp/api", "/erp"));

    let caller = &config.callers[0];
    assert_eq!(
        (caller.priority, caller.allow),
        (None, Privileges::default())
    );
    assert!(caller.may_use("erp") && !caller.read_only);
}

#[test]
fn a_caller_gets_the_grants_that_it_lists() {
    let grants = "allow = ['bypass']\npools = ['crm']\nquota = { requests = 500_000, per = '1d' }";
    let config = parse(&sample().replace("#caller", grants)).unwrap();
    let caller = &config.callers[0];
    assert_eq!(caller.allow, Privileges::from_iter([Privilege::Bypass]));
    assert!(caller.may_use("crm") && !caller.may_use("erp"));
    let quota = caller.quota.unwrap();
    assert_eq!(
        (quota.requests.get(), quota.per.as_secs()),
        (500_000, 86_400)
    );
}

#[test]
fn the_authority_follows_from_the_environment() {
    for (url, authority) in [
        (
            "https://a.crm4.dynamics.com",
            "https://login.microsoftonline.com",
        ),
        (
            "https://a.crm9.dynamics.com",
            "https://login.microsoftonline.com",
        ),
        (
            "https://a.crm.microsoftdynamics.us",
            "https://login.microsoftonline.us",
        ),
        (
            "https://a.api.crm.appsplatform.us",
            "https://login.microsoftonline.us",
        ),
        (
            "https://a.crm.dynamics.cn",
            "https://login.partner.microsoftonline.cn",
        ),
        ("http://127.0.0.1:8081", "http://127.0.0.1:8081"),
        ("http://[::1]:8081", "http://[::1]:8081"),
    ] {
        let config = parse(&sample().replace(URL, url)).unwrap();
        assert_eq!(
            token_url(&config),
            format!("{authority}/{TENANT}/oauth2/v2.0/token")
        );
    }
}

#[test]
fn an_entra_caller_trusts_only_an_authority_of_its_tenant_or_of_dataverse() {
    let other_api = "[[pool]]\nname = 'erp'\nkind = 'http'\nurl = 'https://erp'\nprefix = '/erp'\n\
                     token_url = 'https://idp.example/theirs/oauth2/token'\n\
                     credential = [{ client_id = 'a', client_secret = 'b' }]";
    let authority = |tenant: &str, more: &str| {
        let caller = format!(
            "pools = []\n[[caller]]\nname = 'app'\npools = []\n\
             entra = {{ tenant_id = '{tenant}', client_id = 'c', audience = 'api://gw'{more} }}"
        );
        let text = sample().replace("#top", other_api).replace(".com", ".cn") + &caller;
        match &parse(&text).unwrap().callers[1].identity {
            Identity::Entra(entra) => entra.authority.to_string(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        authority("any", ""),
        "https://login.partner.microsoftonline.cn"
    );
    assert_eq!(authority("theirs", ""), "https://idp.example");
    assert_eq!(
        authority("any", ", authority = 'https://own/'"),
        "https://own"
    );
}

#[test]
fn a_file_as_people_save_it_reads_like_the_clean_one() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("dvgate.toml");
    fs::write(
        folder.path().join("secret"),
        format!("\u{feff}{SECRET} \r\n\r\n"),
    )
    .unwrap();
    let clean = parse(&sample()).unwrap();
    for text in [
        format!("\u{feff}{}", sample()),
        sample().replace('\n', " \r\n\r\n"),
        sample().replace("#top", "# Zürich, café"),
        sample().replace("\"\n", " \"\n"),
        sample().replace(TENANT, &TENANT.to_uppercase()),
        sample().replace(CLIENT, &format!("{{{}}}", CLIENT.to_uppercase())),
        sample().replace(URL, &format!("{URL}/")),
        sample().replace(URL, &format!("{URL}/api/data/v9.2")),
        sample().replace(URL, &format!("{}:443/api/data/v9.2/", URL.to_uppercase())),
        sample().replace(&format!("\"{SECRET}\""), "{ file = 'secret' }"),
    ] {
        fs::write(&path, &text).unwrap();
        let config = Config::load(&path).unwrap();
        assert_eq!(
            (&config.pools, &config.callers),
            (&clean.pools, &clean.callers),
            "{text}"
        );
    }
    let Grant::ClientCredentials { proof, .. } = &clean.pools[0].credentials[0].grant else {
        panic!("not client credentials");
    };
    assert_eq!(*proof, Proof::Secret(Secret::new(SECRET)));
}

#[test]
fn a_name_may_have_accents_in_either_form() {
    for name in ["Z\u{fc}rich", "Zu\u{308}rich"] {
        let config = parse(&sample().replace("mobile", name)).unwrap();
        assert_eq!(&*config.callers[0].name, name);
    }
}

#[test]
fn another_encoding_is_named() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("dvgate.toml");
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [
        (utf16(format!("\u{feff}{}", sample())), "UTF-16"),
        (utf16(sample()), "UTF-16"),
        (b"\n# caf\xE9\n".to_vec(), "line 2 of the file is not UTF-8"),
    ] {
        fs::write::<_, Vec<u8>>(&path, bytes).unwrap();
        let message = Config::load(&path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// What to replace in the sample, with what, and part of the error. `#!` marks the error's line.
#[rustfmt::skip]
const MISTAKES: &[(&str, &str, &str)] = &[
    ("#top", "lisen = '127.0.0.1:1' #!", "unknown key `lisen`"),
    ("#top", "listen = 8080 #!", "an address and a port"),
    ("#top", "admin_listen = '127.0.0.1:8080' #!", "its own port"),
    ("#top", "store = 'mysql://u:$SECRET@db' #!", "postgres://"),
    ("#top", "store = 'host=db password=$SECRET' #!", "postgres://"),
    ("#top", "tls = { certificate = '-----BEGIN $SECRET', key = 'k' } #!", "BEGIN CERTIFICATE"),
    ("#pool", "concurency = 4 #!", "concurrency"),
    ("#pool", "concurrency = 0 #!", "from 1 to"),
    ("#pool", "requests = -1 #!", "from 1 to"),
    ("#pool", "requests = '$SECRET' #!", "whole number"),
    ("#pool", "window = 300 #!", "with its unit"),
    ("#pool", "window = '0s' #!", "at least"),
    ("#pool", "max_wait = '500000000000years' #!", "at most"),
    ("#pool", "kind = '$SECRET' #!", "\"dataverse\", \"http\""),
    ("#pool", "async = 'true' #!", "without quotes"),
    ("#pool", "settle = '1s' #!", "only to a pool of kind \"http\""),
    ("#pool", "prefix = '/_dvgate/x' #!", "outside /_dvgate"),
    ("#pool", "prefix = '/a/../b' #!", "a path such as"),
    ("#pool", "prefix = 'erp' #!", "a path such as"),
    ("#pool", "token_url = 'http://idp.example/token' #!", "https"),
    ("#pool", "token_url = 'https://u:$KEY@idp.example' #!", "password"),
    ("#pool", "headers = { Authorization = '$SECRET' } #!", "remove one"),
    ("#pool", "headers = { 'X-Key: $SECRET' = '' } #!", "header's name"),
    ("#pool", "headers = { Content-Length = '1' } #!", "sets `content-length` itself"),
    ("#pool", "scope =\u{a0}'s' #!", "no-break space"),
    ("#pool", "scope = “s” #!", "curly quote"),
    ("#pool", "name = 'again' #!", "duplicate key"),
    ("url = \"$URL\"", "url = 'http://contoso.crm.dynamics.com' #!", "https"),
    ("url = \"$URL\"", "url = 'contoso.crm.dynamics.com' #!", "starts with https://"),
    ("url = \"$URL\"", "url = '$URL/main.aspx?appid=1' #!", "?query"),
    ("\"$SECRET\"", "$SECRET #!", "invalid TOML"),
    ("\"$SECRET\"", "\"$SECRET #!", "invalid TOML"),
    ("\"$SECRET\"", "['$SECRET'] #!", "{ env = \"NAME\" }"),
    ("\"$SECRET\"", "{ env = '$SECRET' } #!", "is not set"),
    ("\"$SECRET\"", "{ env = 'DVGATE_NOT_SET' } #!", "DVGATE_NOT_SET is not set"),
    ("\"$SECRET\"", "{ file = 'gone' } #!", "/etc/dvgate/gone: the file does not exist"),
    ("\"$SECRET\"", "\"$SECRET\\nmore\" #!", "line break"),
    ("\"$SECRET\"", "' ' #!", "is empty"),
    ("\"$CLIENT\"", "'$SECRET' #!", "Overview page"),
    ("[[pool.credential]]", "[[pool.credential]] #!\nmanaged_identity = true", "exactly one of"),
    ("#credential", "[[pool.credential]]\nclient_id = '$UPPER' #!\nclient_secret = 'x'", "duplicate `client_id`"),
    ("#credential", "[[pool.credential]]\nname = '$CLIENT' #!\nmanaged_identity = true", "duplicate credential name"),
    ("#credential", "[[pool]]\nname = 'crm' #!\nkind = 'http'\nurl = '$URL'", "duplicate pool name"),
    ("#credential", "[[pool]] #!\nname = 'b'\nkind = 'http'\nurl = '$URL'", "its own `prefix`"),
    ("#credential", "[[pool]] #!\nname = 'b'\nprefix = '/b'\nurl = '$URL'", "needs a [[pool.credential]]"),
    ("#credential", "[[pool]] #!\nname = 'b'", "has no `url`"),
    ("#credential", "[[pool]] #!\nname = 'b'\nurl = '$URL'\ncredential = [{ client_id = 'a', client_secret = 'b' }]", "`tenant_id`"),
    ("#credential", "[[pool]]\nname = 'b'\nkind = 'http'\nprefix = '/b'\nurl = '$URL'\nscope = 's' #!", "no effect"),
    ("\"$KEY\"", "'$SECRET' #!", "32 characters"),
    ("\"$KEY\"", "['$KEY-1', '$KEY-2', '$KEY-3'] #!", "list of two"),
    ("\"mobile\"", "'a:b' #!", "letters, digits"),
    ("#caller", "pools = ['erp'] #!", "no pool \"erp\""),
    ("#caller", "allow = ['all'] #!", "\"impersonation\""),
    ("#caller", "rate = { requests = 5 } #!", "has no `per`"),
    ("#caller", "rate = { requests = 4000000000, per = '1s' } #!", "a billion"),
    ("#caller", "act_as = 'someone@contoso.com' #!", "GUID"),
    ("#caller", "act_as = '00000000-0000-0000-0000-000000000000' #!", "GUID"),
    ("#caller", "[[caller]]\nname = 'mobile' #!\nkey = '$KEY-2'", "duplicate caller name"),
    ("#caller", "[[caller]]\nname = 'b'\nkey = '$KEY' #!", "the same `key`"),
    ("#caller", "[[caller]] #!\nname = 'b'", "`key` and `entra`"),
];

#[test]
fn a_mistake_is_told_with_its_line_and_without_any_secret() {
    let fill = |text: &str| {
        let values = [
            ("$SECRET", SECRET),
            ("$KEY", KEY),
            ("$URL", URL),
            ("$CLIENT", CLIENT),
        ];
        let text = text.replace("$UPPER", &CLIENT.to_uppercase());
        values
            .iter()
            .fold(text, |text, (name, value)| text.replace(name, value))
    };
    for (from, to, expected) in MISTAKES {
        let text = sample().replacen(&fill(from), &fill(to), 1);
        let line = 1 + text.lines().position(|line| line.ends_with("#!")).unwrap();
        let error = parse(&text).expect_err(to);
        let told = format!("{error} {error:?}");
        let place = format!("/etc/dvgate/dvgate.toml, line {line}: ");
        assert!(
            told.starts_with(&place) && told.contains(expected),
            "{to}\n{told}"
        );
        assert!(!told.contains(SECRET) && !told.contains(KEY), "{told}");
    }
}

#[test]
fn there_is_no_gateway_without_a_pool_or_without_a_caller() {
    let text = sample();
    let (pools, callers) = text.split_once("#credential").unwrap();
    assert!(parse(pools).unwrap_err().message.contains("no caller"));
    assert!(parse(callers).unwrap_err().message.contains("no pool"));
}

#[test]
fn debug_output_holds_no_secret() {
    let text = sample()
        .replace("#top", &format!("store = 'postgres://u:{KEY}@db/jobs'"))
        .replace("#pool", &format!("headers = {{ X-Api-Key = '{SECRET}' }}"));
    let shown = format!("{:?}", parse(&text).unwrap());
    assert!(shown.contains("x-api-key") && shown.contains("Postgres"));
    assert!(!shown.contains(SECRET) && !shown.contains(KEY), "{shown}");
}

#[test]
fn a_change_to_any_file_that_was_read_is_noticed_even_after_an_error() {
    let folder = tempdir().unwrap();
    let (path, secret) = (
        folder.path().join("dvgate.toml"),
        folder.path().join("secret"),
    );
    fs::write(
        &path,
        sample().replace(&format!("\"{SECRET}\""), "{ file = 'secret' }"),
    )
    .unwrap();

    let failed = Config::load(&path).unwrap_err().sources;
    assert!(!failed.changed());
    fs::write(&secret, "one").unwrap();
    assert!(failed.changed());

    let first = Config::load(&path).unwrap();
    fs::write(&secret, "one").unwrap();
    assert!(!first.sources.changed());
    fs::write(&secret, "two").unwrap();
    assert!(first.sources.changed());
    let second = Config::load(&path).unwrap();
    assert_ne!(first.pools[0].credentials, second.pools[0].credentials);
}

#[test]
fn certificates_are_checked_against_their_keys() {
    let pair = || rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (own, other) = (pair(), pair());
    let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
    let serve = |key: &str| {
        let tls = format!("[tls]\ncertificate = '''{certificate}'''\nkey = '''{key}'''");
        parse(&(sample() + &tls))
    };
    assert!(serve(&key.replace('\n', " \r\n")).unwrap().tls.is_some());
    let mismatch = serve(&other.signing_key.serialize_pem()).unwrap_err();
    assert!(mismatch.message.contains("does not belong"), "{mismatch}");

    let sign_in = |pem: &str| {
        let proof = format!("certificate = '''{pem}''' #");
        parse(&sample().replace("client_secret", &proof))
            .unwrap_err()
            .message
    };
    assert!(sign_in(&certificate).contains("BEGIN PRIVATE KEY"));
    assert!(sign_in(&format!("{certificate}{key}")).contains("RSA"));
}

#[test]
fn with_several_pools_a_caller_must_name_its_own() {
    let second = "[[pool]]\nname = 'dev'\nkind = 'http'\nprefix = '/dev'\nurl = 'http://localhost'";
    let error = parse(&sample().replace("#caller", second)).unwrap_err();
    assert!(error.message.contains("add `pools`"), "{error}");
    let config =
        parse(&sample().replace("#caller", &format!("pools = ['dev']\n{second}"))).unwrap();
    assert!(config.callers[0].may_use("dev") && !config.callers[0].may_use("crm"));
}

#[test]
fn a_database_across_a_network_is_verified_unless_its_url_says_otherwise() {
    for (place, added) in [
        ("u:p@db.example/dvgate", "?sslmode=verify-full"),
        ("localhost/dvgate?host=db.example", "&sslmode=verify-full"),
        ("db.example/dvgate?sslmode=disable", ""),
        ("localhost/dvgate", ""),
        ("127.0.0.1:5433/dvgate", ""),
        ("[::1]/dvgate", ""),
        ("/dvgate?host=/run/postgresql", ""),
    ] {
        let config = parse(&sample().replace("#top", &format!("store = 'postgres://{place}'")));
        let expected = Secret::new(&format!("postgres://{place}{added}"));
        assert!(
            config.unwrap().store == StoreLocation::Postgres(expected),
            "{place}"
        );
    }
}
