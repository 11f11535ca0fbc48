//! A simulator, and a bare client for its Hetzner API and its proxy.

use khost_sim::{Env, Options, Simulator};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone)]
pub struct Api {
    pub env: Env,
    http: reqwest::Client,
}

impl Api {
    pub fn new(env: Env) -> Self {
        Self { env, http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap() }
    }

    /// A null `body` sends none.
    pub async fn send(&self, method: &str, path: &str, body: Value) -> reqwest::Result<Answer> {
        let url = format!("{}{path}", self.env["HCLOUD_ENDPOINT"]);
        let request = self.http.request(method.parse().unwrap(), url).bearer_auth(&self.env["HCLOUD_TOKEN"]);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer {
            status,
            headers,
            body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default(),
        })
    }

    /// The reply to a request that must succeed.
    pub async fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.send(method, path, body).await.unwrap();
        assert!(answer.status < 300, "{method} {path}: {} {}", answer.status, answer.body);
        answer.body
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok("GET", path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.ok("POST", path, body).await
    }

    /// The status and error code of a request that must fail, such as `423 locked`.
    pub async fn refusal(&self, method: &str, path: &str, body: Value) -> String {
        let answer = self.send(method, path, body).await.unwrap();
        assert!(answer.status >= 400, "{method} {path} succeeded: {}", answer.body);
        format!("{} {}", answer.status, answer.body["error"]["code"].as_str().unwrap_or_default())
    }

    /// Creates something in `list`, such as `networks`, and gives its id.
    pub async fn create(&self, list: &str, body: Value) -> u64 {
        self.post(&format!("/{list}"), body).await[list.trim_end_matches('s')]["id"].as_u64().unwrap()
    }

    /// Orders a server with the fields of `extra` on top of the usual ones, and gives it as it then is.
    pub async fn server(&self, name: &str, extra: Value) -> Value {
        let id = self.create("servers", order(name, extra)).await;
        self.get(&format!("/servers/{id}")).await["server"].take()
    }

    /// A 10.0.0.0/16 network with the subnet 10.0.0.0/24.
    pub async fn network(&self, name: &str) -> u64 {
        let subnets = json!([{ "type": "cloud", "ip_range": "10.0.0.0/24", "network_zone": "eu-central" }]);
        self.create("networks", json!({ "name": name, "ip_range": "10.0.0.0/16", "subnets": subnets })).await
    }

    /// Connects through the proxy.
    pub async fn dial(&self, host: &str, port: u16) -> Result<TcpStream, tokio_socks::Error> {
        let proxy = self.env["KHOST_PROXY"].trim_start_matches("socks5h://");
        Ok(Socks5Stream::connect(proxy, (host, port)).await?.into_inner())
    }
}

/// The body of `POST /servers`.
pub fn order(name: &str, extra: Value) -> Value {
    let mut body =
        json!({ "name": name, "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1" });
    body.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
    body
}

pub struct Cloud {
    pub sim: Simulator,
    api: Api,
}

impl Cloud {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let sim = Simulator::start(options).await.unwrap();
        Self { api: Api::new(sim.env()), sim }
    }

    pub fn inject(&self, fault: &str) {
        self.sim.inject(fault.parse().unwrap());
    }

    /// Lets `seconds` pass in the world, at once.
    pub fn skip(&self, seconds: u64) {
        self.sim.handle().update(|world| world.advance(world.now + seconds * 1000));
    }
}

impl std::ops::Deref for Cloud {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
