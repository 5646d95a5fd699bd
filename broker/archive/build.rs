fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["archive.proto"], ["proto"])?;
    Ok(prost_build::Config::new()
        .btree_map(["."])
        .bytes(["."])
        .type_attribute(".guichet.archive.Pack", "#[derive(PartialOrd, Ord)]")
        .compile_fds(files)?)
}
