//! Reaching a cluster's HTTP port as one of its users.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use guichet_admin::AdminClient;
use guichet_security::CommandTls;

#[derive(clap::Args)]
pub struct LoginArgs {
    /// A broker's HTTP port, where a command has a user's rights and needs no token. Requests are
    /// limited to 2 MiB, and a password goes over http:// only to loopback
    #[arg(long, env = "GUICHET_URL", value_name = "https://HOST:PORT", value_parser = Url::parse)]
    url: Option<Url>,
    /// The user to log in as there
    #[arg(long, env = "GUICHET_USER", value_name = "NAME", requires_all = ["url", "password_file"])]
    user: Option<String>,
    /// The file that holds its password
    #[arg(long, env = "GUICHET_PASSWORD_FILE", value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// The cluster's ca.crt [default: the system's authorities]
    #[arg(long, env = "GUICHET_CA_FILE", value_name = "FILE", requires = "url")]
    ca_file: Option<PathBuf>,
    /// The name to expect in the certificate, as through `kubectl port-forward` [default: the URL's host]
    #[arg(long, env = "GUICHET_TLS_SERVER_NAME", value_name = "HOST", requires = "url")]
    tls_server_name: Option<String>,
}

impl LoginArgs {
    /// `None` without a URL.
    pub fn connect(&self) -> anyhow::Result<Option<AdminClient>> {
        let Some(url) = &self.url else { return Ok(None) };
        ensure!(
            self.user.is_none() || url.may_carry_a_password(),
            "a password would cross the network in the clear; use https://"
        );
        let name = self.tls_server_name.as_deref().unwrap_or(url.bare_host());
        let tls =
            url.has_tls.then(|| CommandTls::load(self.ca_file.as_deref(), name)).transpose()?;
        let password = self.password_file.as_deref().map(read_password).transpose()?;
        let login = self.user.as_deref().zip(password.as_deref());
        let address = format!("{}:{}", url.host, url.port);
        Ok(Some(AdminClient::of_http_port(address, login, tls.as_ref())?))
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Url {
    has_tls: bool,
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
}

impl Url {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (has_tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => return Err("it must begin with https:// or http://"),
        };
        let address = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()),
            None => (address, Some(if has_tls { 443 } else { 80 })),
        };
        let is_legal = |it: char| it.is_ascii_alphanumeric() || "-._[:]".contains(it);
        let port = port.filter(|_| !host.is_empty() && host.chars().all(is_legal));
        let port = port.ok_or("it must have a host, may have a port, and can have nothing else")?;
        // No resolver gets a say in where a password goes in the clear.
        let is_local = !has_tls && host == "localhost";
        let host = if is_local { Ipv4Addr::LOCALHOST.to_string() } else { host.into() };
        Ok(Self { has_tls, host, port })
    }

    fn bare_host(&self) -> &str {
        self.host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(&self.host)
    }

    fn may_carry_a_password(&self) -> bool {
        self.has_tls || self.bare_host().parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    }
}

fn read_password(file: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(file)
        .with_context(|| format!("cannot read the password file {}", file.display()))?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty() && !password.contains('\n'),
        "{} must hold the password, on one line",
        file.display()
    );
    Ok(password.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_host_and_a_port_and_nothing_else() {
        let url = |has_tls, host: &str, port| Ok(Url { has_tls, host: host.into(), port });
        assert_eq!(Url::parse("https://main.shop:9095/"), url(true, "main.shop", 9095));
        assert_eq!(Url::parse("https://[::1]"), url(true, "[::1]", 443));
        assert_eq!(Url::parse("http://localhost:9095"), url(false, "127.0.0.1", 9095));
        for bad in
            ["main:9095", "ftp://a", "https://", "https://a:b", "https://a/b", "http://a:1@b"]
        {
            assert!(Url::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_password_goes_in_the_clear_only_to_loopback() {
        let may = |text| Url::parse(text).unwrap().may_carry_a_password();
        assert!(["https://a.test", "http://127.0.0.1:1", "http://[::1]:1"].into_iter().all(may));
        let others = ["http://a.test", "http://192.0.2.1", "http://127.0.0.1.a.test"];
        assert!(!others.into_iter().any(may));
    }
}
