//! Jobs over HTTP: the calls that become one, and the routes below `/_dvgate/jobs`.

mod options;
mod request;
mod router;
mod submit;
mod view;

pub use self::options::JobOptions;
pub use self::request::JobsRequest;
pub use self::router::is_own;
pub use self::submit::Submission;
