//! Which cluster a command talks to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use guichet_admin::AdminClient;
use guichet_security::PeerTls;

use crate::dev::{self, Endpoint};
use crate::login::LoginArgs;

/// Where a broker's pod has its own admin API.
const LOCAL_ADMIN: &str = "127.0.0.1:9091";

#[derive(clap::Args)]
#[command(
    next_help_heading = "Cluster (no flag is needed in a broker's pod, or beside `guichet dev`)"
)]
pub struct Target {
    /// A broker's admin address; give several to fail over [default: 127.0.0.1:9091]
    #[arg(long, env = "GUICHET_ADMIN", value_name = "HOST:PORT", value_delimiter = ',')]
    admin: Vec<String>,
    /// The file that holds the cluster's token
    #[arg(long, env = "GUICHET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The `guichet dev` that serves on this Kafka port [default without a token file: 9092]
    #[arg(long, env = "GUICHET_DEV", value_name = "PORT")]
    dev: Option<u16>,
    #[command(flatten)]
    tls: PeerTlsArgs,
    #[command(flatten)]
    login: LoginArgs,
}

impl Target {
    pub fn connect(&self) -> anyhow::Result<AdminClient> {
        // It goes before a token, which a broker's pod always has.
        if let Some(client) = self.login.connect()? {
            ensure!(self.admin.is_empty() && self.dev.is_none(), "--url takes no --admin or --dev");
            return Ok(client);
        }
        if let (Some(token_file), None) = (&self.token_file, self.dev) {
            let local = [LOCAL_ADMIN.to_owned()];
            let addresses = if self.admin.is_empty() { &local[..] } else { &self.admin };
            let (token, tls) = (read_token(token_file)?, self.tls.load()?);
            return Ok(AdminClient::with_tls(addresses, &token, tls)?);
        }
        ensure!(self.admin.is_empty() || self.dev.is_some(), "--admin needs --token-file");
        ensure!(self.admin.is_empty(), "give either --admin or --dev");
        ensure!(self.tls.peer_tls_dir.is_none(), "--peer-tls-dir needs --token-file, and no --dev");
        let endpoint = Endpoint::find(self.dev.unwrap_or(dev::DEFAULT_PORT))?;
        Ok(AdminClient::new(endpoint.admin_addresses, &read_token(&endpoint.token_file)?)?)
    }
}

#[derive(clap::Args)]
pub struct PeerTlsArgs {
    /// Mutual TLS on the peer port, with ca.crt, tls.crt and tls.key from this directory
    #[arg(long, env = "GUICHET_PEER_TLS_DIR", value_name = "DIR")]
    peer_tls_dir: Option<PathBuf>,
    /// Also accept and fall back to plaintext on the peer port, while a cluster changes over
    #[arg(long, env = "GUICHET_ALLOW_PLAINTEXT_PEERS", requires = "peer_tls_dir")]
    allow_plaintext_peers: bool,
}

impl PeerTlsArgs {
    pub fn load(&self) -> anyhow::Result<Option<PeerTls>> {
        let load = |dir| PeerTls::load(dir, self.allow_plaintext_peers).context("--peer-tls-dir");
        self.peer_tls_dir.as_deref().map(load).transpose()
    }
}

pub fn read_token(file: &Path) -> anyhow::Result<String> {
    let token = fs::read_to_string(file)
        .with_context(|| format!("cannot read the token file {}", file.display()))?;
    ensure!(!token.trim().is_empty(), "the token file {} is empty", file.display());
    Ok(token.trim().to_owned())
}
