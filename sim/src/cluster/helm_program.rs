//! Stands in for helm, so that a rehearsal needs neither it nor a chart repository.
//!
//! It records a release as helm does, through the cluster's API, where a controller then installs the chart.

use std::error::Error;
use std::io::Write;

use data_encoding::BASE64;
use flate2::write::GzEncoder;
use reqwest::{Certificate, Client, Identity, Proxy, RequestBuilder};
use serde_json::{Value, json};

use super::controllers::releases::{PENDING, REFUSAL, REQUEST};
use super::object::{self, Object, parse_yaml_map};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The version of a chart for which none was asked.
const NEWEST: &str = "newest";

/// `arguments` are helm's, each flag as `--name=value`; `values` is what it would read on stdin. Gives its output.
pub async fn stand_in_for_helm(arguments: &[String], values: &str) -> Result<String> {
    let flag = |name: &str| {
        arguments.iter().find_map(|it| it.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
    };
    let words: Vec<&str> = arguments.iter().map(String::as_str).filter(|it| !it.starts_with("--")).collect();
    let (name, chart) = match words[..] {
        ["version"] => return Ok("v4.0.0+simulated".into()),
        ["upgrade", name, chart] => (name, chart),
        _ => return Err("the simulator's helm knows only `version` and `upgrade --install`".into()),
    };
    let api = Api::open(flag("kubeconfig").ok_or("--kubeconfig is missing")?)?;
    let namespace = flag("namespace").unwrap_or("default");
    let namespaces = format!("{}/api/v1/namespaces", api.server);
    if exchange(api.http.get(format!("{namespaces}/{namespace}"))).await?.is_none() {
        send(api.http.post(&namespaces).json(&object::new("v1", "Namespace", namespace, json!({})))).await?;
    }

    let secrets = format!("{namespaces}/{namespace}/secrets");
    let history =
        send(api.http.get(&secrets).query(&[("labelSelector", format!("owner=helm,name={name}"))])).await?;
    let numbers =
        history["items"].items().iter().filter_map(|it| it.labels()["version"].text().parse::<u64>().ok());
    let revision = numbers.max().unwrap_or(0) + 1;
    let (version, values) = (flag("version").filter(|it| *it != NEWEST), parse_yaml_map(values)?);
    let release = json!({
        "name": name, "namespace": namespace, "version": revision, "config": values,
        "info": { "description": flag("description") },
        "chart": { "metadata": { "name": chart.rsplit('/').next(), "version": version.unwrap_or(NEWEST) } },
    });
    let request =
        json!({ "name": name, "chart": chart, "repo": flag("repo"), "version": version, "values": values });
    let mut labels = json!(object::pairs(flag("labels").into_iter().flat_map(|it| it.split(','))));
    json_patch::merge(
        &mut labels,
        &json!({ "owner": "helm", "name": name, "version": revision.to_string(), "status": PENDING }),
    );
    let record = json!({
        "type": "helm.sh/release.v1", "metadata": { "labels": labels },
        "stringData": { "release": pack(&release)?, REQUEST: request.to_string() },
    });
    let secret = format!("sh.helm.release.v1.{name}.v{revision}");
    send(api.http.post(&secrets).json(&object::new("v1", "Secret", &secret, record))).await?;
    match send(api.http.get(format!("{secrets}/{secret}"))).await?.annotation(REFUSAL) {
        Some(why) => Err(why.into()),
        None => Ok(format!("Release {name:?} is at revision {revision}.")),
    }
}

fn pack(release: &Value) -> Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(release.to_string().as_bytes())?;
    Ok(BASE64.encode(&packer.finish()?))
}

struct Api {
    http: Client,
    server: String,
}

impl Api {
    /// The kubeconfig has one cluster and one user.
    fn open(kubeconfig: &str) -> Result<Self> {
        let config = parse_yaml_map(&std::fs::read_to_string(kubeconfig)?)?;
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let pem = |value: &Value| BASE64.decode(value.text().as_bytes());
        let door =
            cluster["proxy-url"].as_str().ok_or("the simulator's helm works only on simulated clusters")?;
        let identity = [pem(&user["client-certificate-data"])?, pem(&user["client-key-data"])?].join(&b'\n');
        let http = Client::builder()
            .proxy(Proxy::all(door.replacen("socks5://", "socks5h://", 1))?)
            .tls_certs_only([Certificate::from_pem(&pem(&cluster["certificate-authority-data"])?)?])
            .identity(Identity::from_pem(&identity)?);
        Ok(Self { http: http.build()?, server: cluster["server"].text().trim_end_matches('/').into() })
    }
}

async fn send(request: RequestBuilder) -> Result<Value> {
    exchange(request).await?.ok_or("the server could not find the requested resource".into())
}

/// Gives nothing for a 404. A server in trouble is reported in the words of helm's Kubernetes client.
async fn exchange(request: RequestBuilder) -> Result<Option<Value>> {
    let unreachable = |cause| format!("Kubernetes cluster unreachable: {cause}");
    let reply = request.send().await.map_err(unreachable)?;
    let (status, body) = (reply.status().as_u16(), reply.json::<Value>().await.map_err(unreachable)?);
    let message = body["message"].text();
    match status {
        ..300 => Ok(Some(body)),
        404 => Ok(None),
        429 => Err("the server has received too many requests and has asked us to try again later".into()),
        500.. => {
            Err(format!("an error on the server ({message:?}) has prevented the request from succeeding")
                .into())
        }
        _ => Err(message.into()),
    }
}
