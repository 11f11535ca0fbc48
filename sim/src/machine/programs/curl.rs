//! Downloads from the simulated internet.

use super::super::content::Content;
use super::super::shell::Shell;
use super::super::systemd::split_words;
use super::{Options, Ran, Stop, fail};

const OPTIONS: &str = "f|fail s|silent S|show-error L|location g|globoff 4 o|output= K|config= url= retry= \
    retry-delay= retry-all-errors retry-connrefused connect-timeout= m|max-time= speed-limit= speed-time= proto=";

/// The body, or curl's exit status and message.
pub async fn download(shell: &Shell<'_>, url: &str) -> Ran<Content> {
    if !shell.system(|system| system.machine().is_online()).await? {
        return fail(7, "curl: (7) Failed to connect: Network is unreachable");
    }
    match shell.context.fetch(url).await {
        Ok(body) => Ok(body.into()),
        Err(Some(status)) => fail(22, format!("curl: (22) The requested URL returned error: {status}")),
        Err(None) => fail(56, "curl: (56) Recv failure: Connection reset by peer"),
    }
}

fn configured_url(config: &str) -> Option<String> {
    let value = config.lines().find_map(|line| line.strip_prefix("url"))?;
    split_words(value.trim_start_matches([' ', '='])).pop()
}

pub async fn curl(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse(OPTIONS, args)?;
    let url = match options.value("K") {
        Some("-") => match shell.read_input(u64::MAX).await?.text()? {
            // As when the connection breaks between a command and its input.
            config if config.is_empty() => return fail(2, "curl: (2) no URL specified"),
            config => configured_url(&config),
        },
        _ => options.value("url").or(options.operands.first().copied()).map(String::from),
    };
    let url = url
        .filter(|url| !url.contains("://localhost") && !url.contains("://127."))
        .ok_or(Stop::NotModelled)?;
    let mut outcome = download(shell, &url).await;
    for _ in 0..options.number::<u8>("retry")?.unwrap_or(0) {
        if matches!(outcome, Err(Stop::Failed(..))) {
            outcome = download(shell, &url).await;
        }
    }
    let body = match outcome {
        Err(Stop::Failed(22, _)) if !options.has("f") => "error\n".into(),
        Err(Stop::Failed(status, _)) if options.has("s") && !options.has("S") => return Ok(status),
        outcome => outcome?,
    };
    match options.value("o") {
        None | Some("-") => Ok(shell.print(body).await?),
        Some("/dev/null") => Ok(0),
        Some(path) => match shell.system(|system| system.disk().write(path, &body, false)).await? {
            Ok(_) => Ok(0),
            Err(_) => fail(23, "curl: (23) Failure writing output to destination"),
        },
    }
}
