//! Listening on loopback, and speaking HTTP.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::Sim;
use crate::door::Duplex;
use crate::gate::Stopped;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Full<Bytes>>;

/// Room for every node of a large cluster to connect at once.
const BACKLOG: u32 = 4096;

#[derive(Clone)]
pub struct Listener {
    socket: Arc<TcpListener>,
    pub port: u16,
}

impl Listener {
    /// Listens on `preferred` if that is free, else on any port.
    pub fn bind(preferred: u16) -> io::Result<Self> {
        let bind = |port: u16| {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
            socket.listen(BACKLOG)
        };
        let socket = bind(preferred).or_else(|_| bind(0))?;
        Ok(Self { port: socket.local_addr()?.port(), socket: Arc::new(socket) })
    }

    pub async fn accept(&self) -> TcpStream {
        loop {
            match self.socket.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
            {
                Ok(stream) => return stream,
                // Out of file descriptors, most likely; the connection waits in the backlog until some close.
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// Hands each connection to `serve` until `sim` stops.
    pub fn serve<F>(&self, sim: &Sim, serve: fn(Sim, TcpStream) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (listener, shared) = (self.clone(), sim.clone());
        sim.spawn(async move {
            loop {
                shared.spawn(serve(shared.clone(), listener.accept().await));
            }
        });
    }
}

/// Serves HTTP/1.1 until the peer leaves. An error from `answer` closes the connection without a reply.
pub async fn serve_http<F, B>(stream: impl Duplex, answer: impl Fn(Request) -> F)
where
    F: Future<Output = Result<http::Response<B>, Stopped>>,
    B: hyper::body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + 'static,
{
    http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await.ok();
}

pub fn response(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
