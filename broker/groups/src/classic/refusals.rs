use guichet_model::{ErrorCode, Refusal};

pub(crate) fn rebalancing() -> Refusal {
    ErrorCode::RebalanceInProgress.because("The group is rebalancing.")
}

pub(crate) fn fenced_instance(instance_id: &str) -> Refusal {
    ErrorCode::FencedInstanceId.because(format!("Another member has instance id {instance_id}."))
}

pub(crate) fn illegal_generation(sent: i32, current: i32) -> Refusal {
    ErrorCode::IllegalGeneration.because(format!("The generation is {current}, not {sent}."))
}

pub(crate) fn no_common_protocol() -> Refusal {
    ErrorCode::InconsistentGroupProtocol
        .because("The member supports no protocol that all the others support.")
}
