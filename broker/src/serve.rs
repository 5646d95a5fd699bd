//! `guichet serve`: one broker, as a pod runs it.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use guichet_cluster::Address;
use guichet_console::Options;
use guichet_kafka::{Connections, Guard, Limits, Listener, ListenerName};
use guichet_model::BrokerId;
use guichet_node::{Broker, ClientTls, Config};
use guichet_security::ServerTls;
use guichet_service::Listeners;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use crate::archive::ArchiveFlags;
use crate::process::{self, LogFormat, StopSignals};
use crate::target::PeerTlsArgs;

/// After a failover, every client connects at once.
const BACKLOG: u32 = 4096;
/// Each shard has a timer, and some series in the metrics.
const MAX_SHARDS: u16 = 64;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("identity").required(true).args(["id", "pod_name"]))]
pub struct Args {
    /// This broker's id
    #[arg(long, env = "GUICHET_ID", value_name = "N")]
    id: Option<u16>,
    /// The name of a StatefulSet's pod, whose ordinal is the id
    #[arg(long, env = "GUICHET_POD_NAME", value_name = "NAME-N", value_parser = ordinal)]
    pod_name: Option<u16>,
    /// Where the logs are kept, always for the same id; made if missing
    #[arg(long, env = "GUICHET_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The file that holds the token of peers and administrators; read again while running
    #[arg(long, env = "GUICHET_TOKEN_FILE", value_name = "FILE")]
    token_file: PathBuf,
    /// Where Kafka clients reach this broker
    #[arg(long, env = "GUICHET_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Address,
    /// For Kafka clients, in plaintext and with no login
    #[arg(long, env = "GUICHET_LISTEN", value_name = "IP:PORT", default_value = "[::]:9092")]
    listen: SocketAddr,
    /// For peers and the admin API
    #[arg(long, env = "GUICHET_PEER_LISTEN", value_name = "IP:PORT", default_value = "[::]:9091")]
    peer_listen: SocketAddr,
    /// For /livez, /readyz and /metrics
    #[arg(
        long,
        env = "GUICHET_HEALTH_LISTEN",
        value_name = "IP:PORT",
        default_value = "[::]:8080"
    )]
    health_listen: SocketAddr,
    /// For clients from outside, who are told the external addresses that `init` was given
    #[arg(long, env = "GUICHET_EXTERNAL_LISTEN", value_name = "IP:PORT")]
    external_listen: Option<SocketAddr>,
    /// For the console, the SQS API and users' commands, with the TLS and the logins of Kafka's clients
    #[arg(long, env = "GUICHET_HTTP_LISTEN", value_name = "IP:PORT")]
    http_listen: Option<SocketAddr>,
    #[command(flatten)]
    shards: ShardArgs,
    /// How log lines are written
    #[arg(long, env = "GUICHET_LOG_FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
    #[command(flatten, next_help_heading = "Security")]
    security: Security,
    #[command(flatten)]
    peer_tls: PeerTlsArgs,
    #[command(flatten, next_help_heading = "Backup")]
    backup: ArchiveFlags,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ShardArgs {
    /// How many locks a broker spreads its partitions over, up to 64. It may change between starts
    /// [default: one for each core that it may use]
    #[arg(long, env = "GUICHET_SHARDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u16>,
}

impl ShardArgs {
    pub fn count(self) -> NonZeroU16 {
        let cores = || {
            std::thread::available_parallelism()
                .map_or(1, |it| it.get().min(MAX_SHARDS.into()) as u16)
        };
        NonZeroU16::new(self.shards.unwrap_or_else(cores)).expect("neither is ever zero")
    }
}

#[derive(clap::Args)]
struct Security {
    /// TLS for clients, with tls.crt and tls.key from this directory. Closes --listen
    #[arg(long, env = "GUICHET_TLS_DIR", value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// For Kafka clients over TLS, advertised as the host of --advertise with this port
    #[arg(
        long,
        env = "GUICHET_TLS_LISTEN",
        value_name = "IP:PORT",
        default_value = "[::]:9093",
        requires = "tls_dir"
    )]
    tls_listen: SocketAddr,
    /// Keep --listen open beside TLS. Its clients may do anything, with no login
    #[arg(long, env = "GUICHET_ALLOW_PLAINTEXT", requires = "tls_dir")]
    allow_plaintext: bool,
    /// Require a SCRAM login of TLS clients, and hold them to their user's rights
    #[arg(long, env = "GUICHET_AUTHENTICATE", requires = "tls_dir")]
    authenticate: bool,
    /// Permit clients with no login on other addresses than loopback. They may do anything
    #[arg(long, env = "GUICHET_ALLOW_UNAUTHENTICATED")]
    allow_unauthenticated: bool,
    /// Another certificate, laid out like --tls-dir, for the external listener and for clients of
    /// other ports that ask for one of its names
    #[arg(long, env = "GUICHET_EXTERNAL_TLS_DIR", value_name = "DIR", requires_all = ["tls_dir", "external_listen"])]
    external_tls_dir: Option<PathBuf>,
}

impl Security {
    /// Opens a port for clients, who must log in there if `--authenticate` is given.
    fn bind(&self, address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
        let is_local = address.ip().to_canonical().is_loopback();
        ensure!(
            self.authenticate || self.allow_unauthenticated || is_local,
            "{flag}: whoever reaches {address} could do anything, with no login. Give --tls-dir and \
             --authenticate, listen on loopback, or permit it with --allow-unauthenticated"
        );
        bind(address, flag)
    }

    /// The certificate for all ports but the external one, and that port's.
    fn certificates(&self) -> anyhow::Result<Option<(ServerTls, ServerTls)>> {
        let Some(dir) = &self.tls_dir else { return Ok(None) };
        let usual = ServerTls::load(dir).context("--tls-dir")?;
        let Some(dir) = &self.external_tls_dir else { return Ok(Some((usual.clone(), usual))) };
        let external = ServerTls::load(dir).context("--external-tls-dir")?;
        Ok(Some((usual.with_external(&external)?, external)))
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::listen()?;
    process::prepare(LevelFilter::INFO, args.log_format)?;
    let id = BrokerId(args.id.or(args.pod_name).context("--id or --pod-name is required")?);
    let listeners = Listeners {
        grpc: bind(args.peer_listen, "--peer-listen")?,
        health: Some(bind(args.health_listen, "--health-listen")?),
    };
    let (certificate, external) = args.security.certificates()?.unzip();
    let kafka = kafka_listeners(&args, certificate.clone(), external)?;
    let addresses = kafka.iter().map(|it| Ok(format!("{:?} {}", it.name, it.socket.local_addr()?)));
    let listening = addresses.collect::<std::io::Result<Vec<_>>>()?.join(", ");
    let http = args.http_listen.map(|it| args.security.bind(it, "--http-listen")).transpose()?;
    let (tls, requires_login) = (certificate.clone(), args.security.authenticate);
    let http = http.map(|socket| guichet_sqs::Listener { socket, tls, requires_login });
    let port = args.security.tls_listen.port();
    let config = Config {
        id,
        data_dir: args.data_dir,
        token_file: args.token_file,
        advertised_host: args.advertise.host,
        advertised_port: args.advertise.port,
        client_tls: certificate.map(|certificate| ClientTls { certificate, port }),
        peer_tls: args.peer_tls.load()?,
        supported_level: guichet_model::FeatureLevel::LATEST,
        shards: args.shards.count(),
        archive: args.backup.archive()?,
        restore: args.backup.restore()?,
    };

    // A slip in the keys must not take a cluster down at its next restart.
    if let Some(Err(cause)) = config.archive.as_ref().map(|it| it.store.open()) {
        tracing::error!("nothing is archived until this is mended: {cause}");
    }
    let shards = config.shards.get();
    let running = Running::start(config, listeners, kafka, http).await?;
    info!(%id, version = env!("CARGO_PKG_VERSION"), listening, shards, "started");
    signals.next().await;
    info!("handing leadership over; a second signal stops at once");
    tokio::select! {
        () = running.broker.hand_over() => {}
        () = signals.next() => {}
    }
    running.stop().await;
    info!("stopped");
    Ok(())
}

fn kafka_listeners(
    args: &Args,
    certificate: Option<ServerTls>,
    external: Option<ServerTls>,
) -> anyhow::Result<Vec<Listener>> {
    let Security { tls_listen, allow_plaintext, authenticate, .. } = args.security;
    let has_tls = certificate.is_some();
    let guard = Guard { tls: certificate, requires_login: authenticate };
    let mut listeners = Vec::new();
    if !has_tls {
        listeners.push(Listener::plaintext(args.security.bind(args.listen, "--listen")?));
    } else if allow_plaintext {
        listeners.push(Listener::plaintext(bind(args.listen, "--listen")?));
    }
    if has_tls {
        ensure!(tls_listen.port() != 0, "--tls-listen: the port is advertised, and cannot be 0");
        let socket = args.security.bind(tls_listen, "--tls-listen")?;
        listeners.push(Listener { socket, name: ListenerName::Tls, guard: guard.clone() });
    }
    if let Some(address) = args.external_listen {
        let socket = args.security.bind(address, "--external-listen")?;
        let guard = Guard { tls: external, ..guard };
        listeners.push(Listener { socket, name: ListenerName::External, guard });
    }
    if authenticate && allow_plaintext {
        warn!("--allow-plaintext: whoever reaches {} may do anything, with no login", args.listen);
    }
    Ok(listeners)
}

/// A broker with its front ends.
pub struct Running {
    pub broker: Broker,
    kafka: JoinHandle<Connections>,
    sqs: JoinHandle<()>,
    /// Dropping it closes the listeners.
    listening: DropGuard,
}

impl Running {
    pub async fn start(
        config: Config,
        listeners: Listeners,
        kafka: Vec<Listener>,
        http: Option<guichet_sqs::Listener>,
    ) -> anyhow::Result<Self> {
        let broker = guichet_service::start(config, listeners).await?;
        let closed = CancellationToken::new();
        let closing = || closed.clone().cancelled_owned();
        let others = http.as_ref().map_or_else(Default::default, |it| {
            let options = Options { tls: it.tls.clone(), requires_login: it.requires_login };
            guichet_service::commands_router(broker.clone(), it.requires_login)
                .merge(guichet_console::router(broker.clone(), options))
        });
        let sqs = tokio::spawn(guichet_sqs::serve(http, broker.clone(), others, closing()));
        let kafka =
            tokio::spawn(guichet_kafka::serve(kafka, broker.clone(), Limits::default(), closing()));
        Ok(Self { broker, kafka, sqs, listening: closed.drop_guard() })
    }

    pub async fn stop(self) {
        drop(self.listening);
        let (connections, _) = tokio::join!(self.kafka, self.sqs);
        // Connections that the broker's own end cuts must not count as workers that failed.
        tokio::join!(biased; self.broker.stop(), async { drop(connections) });
    }
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    listen(address).with_context(|| format!("{flag}: cannot listen on {address}"))
}

/// `[::]` stands for every address of both families, or of IPv4 on a machine without IPv6.
pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address.is_ipv6().then(TcpSocket::new_v6) {
        None => TcpSocket::new_v4()?,
        Some(Err(_)) if address.ip().is_unspecified() => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        Some(socket) => {
            let socket = socket?;
            SockRef::from(&socket).set_only_v6(false)?;
            socket
        }
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn ordinal(pod_name: &str) -> Result<u16, &'static str> {
    let ordinal = pod_name.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
    ordinal.ok_or("it must end in a dash and a number, as in main-0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_last_part_of_the_pods_name() {
        assert_eq!(ordinal("eu-1-main-12"), Ok(12));
        assert!(ordinal("main").is_err() && ordinal("main-x").is_err());
    }

    #[test]
    fn the_advertised_address_must_be_one_to_connect_to() {
        let address = |host: &str| Ok(Address { host: host.into(), port: 9092 });
        assert_eq!("main-0.main-peers:9092".parse(), address("main-0.main-peers"));
        assert_eq!("[::1]:9092".parse(), address("::1"));
        for bad in ["main-0", ":9092", "0.0.0.0:9092", "[::]:9092", "main-0:0"] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
