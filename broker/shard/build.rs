fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = protox::compile(["partition.proto"], ["proto"])?;
    // Few producers have any.
    let boxed = ".guichet.shard.v1.ProducerState.transactions";
    Ok(prost_build::Config::new().bytes(["."]).boxed(boxed).compile_fds(files)?)
}
