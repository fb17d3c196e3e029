use super::*;

#[test]
fn headers_and_parameters_name_the_privilege_they_need() {
    use Privilege::*;
    let needs = |target, pairs: &[_]| Privileges::asked_by(target, &headers(pairs)).iter().next();
    for (name, value, privilege) in [
        ("CallerObjectId", "1", Some(Impersonation)),
        ("MSCRMCallerID", "1", Some(Impersonation)),
        (
            "MSCRM.BypassBusinessLogicExecutionStepIds",
            "1",
            Some(Bypass),
        ),
        ("mscrm_bypasscustompluginexecution", "true", Some(Bypass)),
        (
            "MSCRM.SuppressCallbackRegistrationExpanderJob",
            "true",
            Some(Bypass),
        ),
        ("MSCRM.SuppressDuplicateDetection", "true", None),
        (
            "Prefer",
            "respond-async, OData.Callback; url=\"https://a\"",
            Some(Callback),
        ),
        (
            "Prefer",
            "a=\"\\\"\",callback;url=\"b\\\"\"",
            Some(Callback),
        ),
        (
            "Prefer",
            "respond-async, odata.include-annotations=\"a,odata.callback\"",
            None,
        ),
    ] {
        assert_eq!(
            needs("/api/a", &[(name, value)]),
            privilege,
            "{name}: {value}"
        );
    }
    assert_eq!(
        needs("/api/a?tag=1&%43allerObjectId=2", &[]),
        Some(Impersonation)
    );
    assert_eq!(
        needs("/api/a?$filter=CallerObjectId=2&@callerObjectId=1", &[]),
        None
    );
}

#[test]
fn a_header_can_turn_a_read_into_a_write_but_not_back() {
    assert!(!writes(&Method::HEAD, &headers(&[])));
    assert!(writes(
        &Method::GET,
        &headers(&[("X-HTTP-Method-Override", "DELETE")])
    ));
    assert!(writes(&Method::POST, &headers(&[("X-HTTP-Method", "GET")])));
}

#[test]
fn a_batch_is_known_in_any_spelling() {
    for end in [
        "/$batch",
        "/%24BATCH/",
        "/$%62atch?a='",
        "%2F$batch",
        "\\$batch",
        "/%2524batch",
        "/$batch()",
        "/$batch/'/..",
    ] {
        assert!(is_batch(format!("/api/data/v9.2{end}")), "{end}");
    }
    for end in [
        "/batch",
        "/a?b=/$batch",
        "/files(path='a%2F$batch')",
        "/files(path='a/$batch/b')/c",
    ] {
        assert!(!is_batch(format!("/api/data/v9.2{end}")), "{end}");
    }
}
