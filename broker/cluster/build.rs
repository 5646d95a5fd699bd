fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["metadata.proto"], ["proto"])?;
    Ok(prost_build::Config::new()
        .btree_map(["."])
        .skip_debug(
            ["Credential", "SqsSecret", "ReceiptKey"].map(|it| format!(".guichet.metadata.{it}")),
        )
        .compile_fds(files)?)
}
