//! gRPC's framing and status codes.

use std::convert::Infallible;

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue};
use http_body_util::StreamBody;
use hyper::body::Frame;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use prost::Message;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Unknown = 2,
    InvalidArgument = 3,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    FailedPrecondition = 9,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
}

#[derive(Debug)]
pub struct Status {
    pub code: Code,
    message: String,
}

impl Status {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// The encoded messages of a reply.
pub type Reply = Result<Vec<Vec<u8>>, Status>;

/// All the messages of a request.
pub fn decode_all<M: Message + Default>(mut body: &[u8]) -> Result<Vec<M>, Status> {
    let mut messages = Vec::new();
    while !body.is_empty() {
        let length =
            body.try_get_u8().ok().filter(|compressed| *compressed == 0).and(body.try_get_u32().ok());
        let bytes = length.and_then(|length| body.split_off(..length as usize));
        let message = bytes.and_then(|bytes| M::decode(bytes).ok());
        messages.push(message.ok_or(Status::new(Code::Internal, "grpc: error unmarshalling request"))?);
    }
    Ok(messages)
}

pub fn decode<M: Message + Default>(body: &[u8]) -> Result<M, Status> {
    decode_all(body)?.pop().ok_or(Status::new(Code::Internal, "grpc: the request has no message"))
}

pub fn response(reply: Reply) -> http::Response<Body> {
    let mut status = HeaderMap::new();
    status.insert("grpc-status", reply.as_ref().map_or_else(|it| it.code as u16, |_| 0).into());
    let mut response = match reply {
        Ok(messages) => {
            let frame = |it: Vec<u8>| Bytes::from([&[0][..], &(it.len() as u32).to_be_bytes(), &it].concat());
            let frames = messages.into_iter().map(frame).map(Frame::data).chain([Frame::trailers(status)]);
            http::Response::new(Body::new(StreamBody::new(futures::stream::iter(
                frames.map(Ok::<_, Infallible>),
            ))))
        }
        Err(Status { message, .. }) => {
            let text = utf8_percent_encode(&message, const { &CONTROLS.add(b'%') }).to_string();
            status.extend(
                HeaderValue::try_from(text).map(|it| (http::HeaderName::from_static("grpc-message"), it)),
            );
            let mut response = http::Response::new(Body::empty());
            *response.headers_mut() = status;
            response
        }
    };
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    response
}
