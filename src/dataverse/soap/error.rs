//! Why a SOAP request is refused.

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the SOAP endpoint takes only POST")]
    Method,
    #[error("the body must be SOAP 1.1 in UTF-8, labelled `text/xml`, and plain or gzipped")]
    Format,
    #[error("`SOAPAction` must name one operation of IOrganizationService, as the body does")]
    Action,
    #[error("the envelope is not well-formed XML: {0}")]
    Malformed(String),
    #[error("the envelope has {0}, which is not allowed")]
    Forbidden(&'static str),
    #[error("the envelope has an unexpected or repeated element `{0}`")]
    Unexpected(String),
    #[error("the envelope lacks `{0}`")]
    Missing(&'static str),
    #[error("the type of a request disagrees with its `RequestName`")]
    TypeAndName,
    #[error("the envelope has {0}")]
    TooLarge(&'static str),
    #[error("the body could not be read back: {0}")]
    Unreadable(#[from] std::io::Error),
}

impl EnvelopeError {
    pub(super) fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::Malformed(excerpt(&cause.to_string()))
    }

    pub(super) fn unexpected(element: &str) -> Self {
        Self::Unexpected(excerpt(element))
    }
}

fn excerpt(text: &str) -> String {
    text.chars().take(200).collect()
}
