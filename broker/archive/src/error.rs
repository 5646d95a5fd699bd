//! Why an archive could not be used.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("the object {0} is missing from the archive")]
    Missing(String),
    #[error("the archive's object {object} is damaged: {cause}")]
    Damaged { object: String, cause: &'static str },
    #[error("the archive's object {object} has format {version}, which needs a later release")]
    Newer { object: String, version: u8 },
    #[error("the archive belongs to the cluster {0}; give this one a path of its own")]
    OtherOwner(String),
    #[error("the store overwrites an object where it is told not to, so points would not be safe")]
    NoConditionalPut,
    #[error("another broker has written point {0}")]
    Overtaken(u64),
    #[error("the archive has no point; its URL is wrong, or no point was made yet")]
    Empty,
    #[error("the archive has no point that early; its oldest is from {0}")]
    TooEarly(jiff::Timestamp),
    #[error("the store failed: {}", with_causes(.0))]
    Store(object_store::Error),
}

impl Error {
    pub(crate) fn about(object: &str) -> impl FnOnce(object_store::Error) -> Self {
        move |error| match error {
            object_store::Error::NotFound { .. } => Self::Missing(object.into()),
            error => Self::Store(error),
        }
    }

    pub(crate) fn damaged(object: &str, cause: &'static str) -> Self {
        Self::Damaged { object: object.into(), cause }
    }
}

/// The HTTP client keeps what matters, such as a refused connection, in its innermost error.
pub(crate) fn with_causes(error: &object_store::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let (whole, root) = (error.to_string(), chain.last().map(ToString::to_string));
    match root.filter(|root| !whole.contains(root)) {
        Some(root) => format!("{whole:.600}: {root:.200}"),
        None => format!("{whole:.800}"),
    }
}
