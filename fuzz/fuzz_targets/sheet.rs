#![no_main]

use dvgate::records::csv::{Header, Rows};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(header) = Header::find(|| Ok(input), |name| name == "name") else {
        return;
    };
    let (mut rows, mut previous) = (Rows::new(input, header.delimiter), 0);
    while let Ok(Some(row)) = rows.read() {
        assert!(row.number > previous);
        previous = row.number;
        if header.is_record(&row) && header.check(&row).is_ok() {
            // As in a file of failed records.
            let copy = [b"first\r\n", row.text, b"\r\nlast\r\n"].concat();
            let mut copied = Rows::new(&copy[..], header.delimiter);
            let mut next = || copied.read().expect("UTF-8").expect("a row").cells.clone();
            let [_, again, last] = [next(), next(), next()];
            assert_eq!((&again, &last[0]), (row.cells, "last"));
        }
    }
});
