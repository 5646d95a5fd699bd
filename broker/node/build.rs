fn main() -> Result<(), Box<dyn std::error::Error>> {
    let includes = ["proto", "../admin/proto", "../archive/proto"];
    includes.iter().for_each(|it| println!("cargo:rerun-if-changed={it}"));
    let mut sources: Vec<_> =
        std::fs::read_dir("proto")?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?;
    sources.sort();
    let mut files = protox::compile(sources, includes)?;
    // The admin API's services have their code in its own crate.
    let imported = files.file.iter_mut().filter(|it| it.package() == "guichet.admin.v1");
    imported.for_each(|it| it.service.clear());
    Ok(tonic_prost_build::configure()
        .bytes(".")
        .extern_path(".guichet.admin.v1", "::guichet_admin::proto")
        .extern_path(".guichet.archive", "::guichet_archive::proto")
        .compile_fds(files)?)
}
