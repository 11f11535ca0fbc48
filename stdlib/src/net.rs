//! The one door to the network. With `KHOST_PROXY` set, every connection goes through that SOCKS5 proxy,
//! except to hosts that `NO_PROXY` covers.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::OnceLock;
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use khost_host::{Env, Error, Result, files};
use reqwest::{Certificate, Client, NoProxy, Proxy};
use tokio::net::{TcpStream, lookup_host};
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;

const HTTP_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

pub struct Net {
    env: Env,
    http: OnceLock<Result<Client>>,
}

impl Net {
    pub fn new(env: &Env) -> Self {
        Self { env: env.clone(), http: OnceLock::new() }
    }

    /// `KHOST_PROXY`, when connections to this host go through it.
    pub fn proxy_for(&self, host: &str) -> Option<String> {
        // A setting that cannot be used must stop the connection, not let it go out directly.
        let direct = matches!(self.route(host), Ok(None));
        self.env.get("KHOST_PROXY").filter(|_| !direct).map(Into::into)
    }

    /// Connects, with no deadline of its own. The error's kind tells a host that refuses from one that
    /// cannot be reached, also through the proxy; trouble with the proxy itself is neither.
    pub async fn dial(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let host = host.trim_matches(['[', ']']);
        let stream = match self.route(host).map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))? {
            Some(proxy) => dial_through(&proxy, host, port).await?,
            None => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// The shared client. It limits only the time to connect, so each request sets its own timeout.
    pub fn http_client(&self) -> Result<Client> {
        self.http.get_or_init(|| self.build_http_client(None)).clone()
    }

    /// A client that does not connect over IPv6.
    pub fn ipv4_http_client(&self) -> Result<Client> {
        self.build_http_client(Some(Ipv4Addr::UNSPECIFIED.into()))
    }

    /// A proxy variable, which tools accept in either case.
    fn either_case(&self, name: &str) -> Option<&str> {
        self.env.get(name).or_else(|| self.env.get(&name.to_lowercase()))
    }

    fn door(&self) -> Result<Option<Matcher>> {
        let Some(proxy) = self.env.get("KHOST_PROXY") else { return Ok(None) };
        let is_socks = proxy.starts_with("socks5h://") || proxy.starts_with("socks5://");
        match Matcher::builder()
            .all(proxy)
            .no(self.either_case("NO_PROXY").unwrap_or_default())
            .build_strict()
        {
            Ok(matcher) if is_socks => Ok(Some(matcher)),
            _ => Err(Error::invalid("KHOST_PROXY is not the address of a SOCKS5 proxy")
                .remedy("write it as socks5h://host:port")),
        }
    }

    fn route(&self, host: &str) -> Result<Option<Intercept>> {
        let Some(door) = self.door()? else { return Ok(None) };
        let host = host.trim_matches(['[', ']']);
        let url = if host.contains(':') { format!("http://[{host}]") } else { format!("http://{host}") };
        let url =
            url.parse().map_err(|_| Error::invalid(format!("`{host}` is not a host name or address")))?;
        Ok(door.intercept(&url))
    }

    fn http_proxies(&self) -> Result<Vec<Proxy>> {
        type Scope = fn(String) -> reqwest::Result<Proxy>;
        let variables: &[(&str, Scope)] = match self.door()? {
            Some(_) => &[("KHOST_PROXY", Proxy::all)],
            None => &[("HTTPS_PROXY", Proxy::https), ("HTTP_PROXY", Proxy::http), ("ALL_PROXY", Proxy::all)],
        };
        let exempt = self.either_case("NO_PROXY").and_then(NoProxy::from_string);
        let proxies = variables.iter().filter_map(|(name, scope)| {
            let proxy = scope(self.either_case(name)?.to_owned())
                .map_err(|_| Error::invalid(format!("{name} is not the address of a proxy")));
            Some(proxy.map(|proxy| proxy.no_proxy(exempt.clone())))
        });
        proxies.collect()
    }

    fn extra_roots(&self) -> Result<Vec<Certificate>> {
        let Some(path) = self.env.get("KHOST_CA_FILE") else { return Ok(Vec::new()) };
        let pem = files::read_text(&self.env.path(path)).map_err(|error| error.context("KHOST_CA_FILE"))?;
        Certificate::from_pem_bundle(pem.as_bytes())
            .ok()
            .filter(|roots| !roots.is_empty())
            .ok_or_else(|| Error::invalid(format!("KHOST_CA_FILE: {path} holds no PEM certificate")))
    }

    fn build_http_client(&self, local_address: Option<IpAddr>) -> Result<Client> {
        let (proxies, roots) = (self.http_proxies()?, self.extra_roots()?);
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("khost/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(HTTP_CONNECT_TIMEOUT)
                .local_address(local_address)
                .no_proxy();
            proxies.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy)
        };
        // The first fails on a machine with no trusted roots at all, where plain HTTP should still work.
        builder()
            .tls_certs_merge(roots.clone())
            .build()
            .or_else(|_| builder().tls_certs_only(roots).build())
            .map_err(|cause| Error::invalid(format!("cannot set up HTTP: {}", describe(cause))))
    }
}

/// Why a request failed, without its URL, which may hold a credential.
pub fn describe(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".to_owned();
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

async fn dial_through(proxy: &Intercept, host: &str, port: u16) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    let target = match host.parse() {
        Ok(address) => TargetAddr::Ip(SocketAddr::new(address, port)),
        Err(_) if uri.scheme_str() == Some("socks5h") => TargetAddr::Domain(host.into(), port),
        Err(_) => TargetAddr::Ip(lookup_host((host, port)).await?.next().ok_or(ErrorKind::NotFound)?),
    };
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(SOCKS_PORT));
    let socket = TcpStream::connect(&address)
        .await
        .map_err(|cause| io::Error::other(format!("cannot reach KHOST_PROXY at {address}: {cause}")))?;
    let stream = match proxy.raw_auth() {
        Some((user, password)) => {
            Socks5Stream::connect_with_password_and_socket(socket, target, user, password).await
        }
        None => Socks5Stream::connect_with_socket(socket, target).await,
    };
    stream.map(Socks5Stream::into_inner).map_err(|error| {
        use tokio_socks::Error as Socks;
        let kind = match &error {
            Socks::ConnectionRefused => ErrorKind::ConnectionRefused,
            Socks::HostUnreachable => ErrorKind::HostUnreachable,
            Socks::NetworkUnreachable => ErrorKind::NetworkUnreachable,
            Socks::TtlExpired => ErrorKind::TimedOut,
            Socks::ConnectionNotAllowedByRuleset => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        io::Error::new(kind, format!("{error} (through KHOST_PROXY)"))
    })
}
