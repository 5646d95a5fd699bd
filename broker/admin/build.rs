fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let if_present = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
    tonic_prost_build::configure()
        .btree_map(".")
        .skip_debug([".guichet.admin.v1.Credential"])
        .message_attribute(".", r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#)
        .message_attribute(".guichet.admin.v1.QueueFigures", r#"#[serde(remote = "Self")]"#)
        .field_attribute(".guichet.admin.v1.QueueFigures.tenant_sketch", "#[serde(skip)]")
        .field_attribute(".guichet.admin.v1.Tenant.id", "#[serde(skip)]")
        .field_attribute(".guichet.admin.v1.Stuck.priority", if_present)
        .field_attribute(".guichet.admin.v1.Stuck.tenant", if_present)
        .field_attribute(".guichet.admin.v1.Stuck.expires_unix_ms", if_present)
        .field_attribute(".guichet.admin.v1.Owner.tenant", if_present)
        .compile_fds(protox::compile(["admin.proto", "queues.proto"], ["proto"])?)?;
    Ok(())
}
