fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut sources: Vec<_> =
        std::fs::read_dir("proto")?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?;
    sources.sort();
    let files = protox::compile(sources, ["proto"])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(files)?)
}
