#![no_main]

use dvgate::records::fetch_xml::later_page;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (fetch, annotation) = input.split_once('\0').unwrap_or((input, input));
    if let Some(next) = later_page(fetch, 1, Some(annotation)) {
        assert_eq!(later_page(&next, 1, None), later_page(fetch, 2, None));
    }
});
