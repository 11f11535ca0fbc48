//! SOCKS5 (RFC 1928): CONNECT, without authentication.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Origin, Unreachable, dial, hand_over};
use crate::Sim;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const DOMAIN_NAME: u8 = 3;
const IPV6: u8 = 4;

enum Reply {
    Succeeded = 0,
    HostUnreachable = 4,
    Refused = 5,
    TimedOut = 6,
    CommandNotSupported = 7,
    AddressNotSupported = 8,
}

pub async fn serve(sim: Sim, stream: TcpStream) {
    negotiate(sim, stream).await.ok();
}

async fn negotiate(sim: Sim, mut stream: TcpStream) -> io::Result<()> {
    if stream.read_u8().await? != VERSION || !read_counted(&mut stream).await?.contains(&NO_AUTHENTICATION) {
        return stream.write_all(&[VERSION, NO_ACCEPTABLE_METHOD]).await;
    }
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [_, command, _, address_type] = stream.read_u32().await?.to_be_bytes();
    let host = match address_type {
        IPV4 => Ipv4Addr::from(stream.read_u32().await?).to_string(),
        IPV6 => Ipv6Addr::from(stream.read_u128().await?).to_string(),
        DOMAIN_NAME => String::from_utf8_lossy(&read_counted(&mut stream).await?).into_owned(),
        _ => return reply(&mut stream, Reply::AddressNotSupported).await,
    };
    let port = stream.read_u16().await?;
    if command != CONNECT {
        return reply(&mut stream, Reply::CommandNotSupported).await;
    }
    let mut next_byte = [0];
    let found = tokio::select! {
        found = dial(&sim, Origin::Operator, &host, port) => found,
        Ok(0) | Err(_) = stream.peek(&mut next_byte) => return Ok(()),
    };
    match found {
        Ok(destination) => {
            reply(&mut stream, Reply::Succeeded).await?;
            hand_over(&sim, Origin::Operator, destination, Box::new(stream));
            Ok(())
        }
        Err(Unreachable::Dropped) => reply(&mut stream, Reply::TimedOut).await,
        Err(Unreachable::Refused) => reply(&mut stream, Reply::Refused).await,
        Err(Unreachable::NoRoute) => reply(&mut stream, Reply::HostUnreachable).await,
    }
}

async fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn reply(stream: &mut TcpStream, reply: Reply) -> io::Result<()> {
    stream.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}
