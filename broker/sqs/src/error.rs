//! Errors, under the names that AWS gives them.

use std::fmt::Display;

use guichet_model::{ErrorCode, Refusal};
use hyper::StatusCode;
use tonic::{Code, Status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AccessDenied,
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    IncompleteSignature,
    InvalidAction,
    InvalidAttributeName,
    InvalidAttributeValue,
    InvalidBatchEntryId,
    InvalidMessageContents,
    InvalidParameterValue,
    MessageNotInflight,
    MissingAuthenticationToken,
    MissingParameter,
    OverLimit,
    QueueDoesNotExist,
    QueueNameExists,
    ReceiptHandleIsInvalid,
    RequestThrottled,
    RequestTooLarge,
    ResourceNotFoundException,
    ServiceUnavailable,
    SignatureDoesNotMatch,
    TooManyEntriesInBatchRequest,
    UnsupportedOperation,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }

    /// For the body. Some clients go by this, and others by the code.
    pub fn type_name(self) -> String {
        let common = match self {
            Self::AccessDenied => "AccessDeniedException",
            Self::IncompleteSignature => "IncompleteSignatureException",
            Self::InvalidAction => "UnknownOperationException",
            Self::InvalidParameterValue => "InvalidParameterValueException",
            Self::MissingAuthenticationToken => "MissingAuthenticationTokenException",
            Self::MissingParameter => "MissingRequiredParameterException",
            Self::RequestTooLarge => "RequestEntityTooLargeException",
            Self::ServiceUnavailable => "ServiceUnavailableException",
            Self::SignatureDoesNotMatch => "InvalidSignatureException",
            _ => return format!("com.amazonaws.sqs#{self:?}"),
        };
        format!("com.amazon.coral.service#{common}")
    }

    /// As it was in the query protocol.
    pub fn code(self) -> String {
        match self {
            Self::QueueDoesNotExist => "AWS.SimpleQueueService.NonExistentQueue".into(),
            Self::QueueNameExists => "QueueAlreadyExists".into(),
            Self::RequestTooLarge => "RequestEntityTooLarge".into(),
            Self::BatchEntryIdsNotDistinct
            | Self::BatchRequestTooLong
            | Self::EmptyBatchRequest
            | Self::InvalidBatchEntryId
            | Self::MessageNotInflight
            | Self::TooManyEntriesInBatchRequest
            | Self::UnsupportedOperation => format!("AWS.SimpleQueueService.{self:?}"),
            _ => format!("{self:?}"),
        }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Self::AccessDenied
            | Self::MissingAuthenticationToken
            | Self::OverLimit
            | Self::RequestThrottled
            | Self::SignatureDoesNotMatch => StatusCode::FORBIDDEN,
            Self::ResourceNotFoundException => StatusCode::NOT_FOUND,
            Self::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::ServiceUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    pub fn is_senders_fault(self) -> bool {
        self.status().is_client_error()
    }
}

pub fn invalid(message: impl Display) -> Error {
    Kind::InvalidParameterValue.because(message)
}

pub fn missing(parameter: &str) -> Error {
    Kind::MissingParameter
        .because(format_args!("The request must contain the parameter {parameter}."))
}

pub fn unsupported(what: impl Display) -> Error {
    Kind::UnsupportedOperation.because(format_args!("Guichet does not support {what}."))
}

/// Of a change to the metadata.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.code {
            ErrorCode::TopicAlreadyExists => Kind::QueueNameExists,
            ErrorCode::InvalidConfig => Kind::InvalidAttributeValue,
            ErrorCode::InvalidRequest | ErrorCode::InvalidTopic | ErrorCode::InvalidGroupId => {
                Kind::InvalidParameterValue
            }
            ErrorCode::PolicyViolation
            | ErrorCode::TopicDeletionDisabled
            | ErrorCode::InvalidReplicationFactor
            | ErrorCode::UnsupportedVersion => Kind::UnsupportedOperation,
            _ => Kind::ServiceUnavailable,
        };
        kind.because(refusal.message)
    }
}

/// Of a call to a partition's leader.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let kind = match status.code() {
            Code::NotFound => Kind::QueueDoesNotExist,
            Code::InvalidArgument => Kind::InvalidParameterValue,
            Code::FailedPrecondition => Kind::OverLimit,
            _ => Kind::ServiceUnavailable,
        };
        kind.because(status.message())
    }
}
