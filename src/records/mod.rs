//! Records as users hand them in: cut out of a file or a body, and put into a URL.

pub mod csv;
pub mod fetch_xml;
pub mod json;
pub mod key;
pub mod template;
