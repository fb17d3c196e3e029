//! One page of a query. It can have hundreds of megabytes, so it waits on disk and is read row by row.

use std::fs::File;
use std::io::Seek;

use anyhow::{Context, ensure};

use crate::records::json::{self, Member, SplitError};

const NO_ROWS: &str = "the answer is not a list of rows; the URL must name a table or a query";

/// What a page says beside its rows.
#[derive(Default)]
pub struct Page {
    pub next_link: Option<String>,
    pub delta_link: Option<String>,
    /// These two are FetchXML's way to page.
    pub has_more_records: bool,
    pub paging_cookie: Option<String>,
}

impl Page {
    /// Calls `each` with every row, as the service wrote it.
    pub fn read(
        mut body: File,
        mut each: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        body.rewind()?;
        let (mut page, mut has_rows) = (Self::default(), false);
        let read = json::members(body, |name, member| {
            match (name, member) {
                ("value", Member::Array) => has_rows = true,
                ("value", Member::Item(row)) => return each(row),
                ("@odata.nextLink", Member::Text(link)) => page.next_link = Some(link.into()),
                ("@odata.deltaLink", Member::Text(link)) => page.delta_link = Some(link.into()),
                ("@Microsoft.Dynamics.CRM.morerecords", Member::Flag(more)) => {
                    page.has_more_records = more
                }
                ("@Microsoft.Dynamics.CRM.fetchxmlpagingcookie", Member::Text(cookie)) => {
                    page.paging_cookie = Some(cookie.into())
                }
                _ => {}
            }
            Ok(())
        });
        match read {
            Ok(is_alone) => ensure!(is_alone && has_rows, NO_ROWS),
            Err(SplitError::Input(error)) => return Err(error).context(NO_ROWS),
            Err(SplitError::Io(error)) => return Err(error.into()),
            Err(SplitError::Stopped(error)) => return Err(error),
        }
        Ok(page)
    }
}
