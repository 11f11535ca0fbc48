//! The primitives that concern the run itself: messages, outputs, consent, secrets and state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Call, Change, Error, ErrorKind, Primitive, Registry, Result, Seconds, Value, random_hex, unknown,
};

pub(crate) fn register(registry: &mut Registry) {
    register_messages(registry);
    register_plan(registry);
    register_state(registry);
}

#[derive(Deserialize, JsonSchema)]
struct Text {
    /// The text.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct AnyValue {
    /// Any value.
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Output {
    /// The output's name.
    name: String,
    /// Its value. Secrets in it are masked.
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Failure {
    /// What is wrong.
    message: String,
    /// What the user can do about it.
    remedy: Option<String>,
    /// Marks it as a guard's refusal, which `retry` and `wait_until` pass on at once.
    #[serde(default)]
    refusal: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Problems {
    /// What was checked.
    subject: String,
    /// One line for each problem.
    problems: Vec<String>,
}

fn register_messages(registry: &mut Registry) {
    let say = |name, summary, example, send: fn(&Call, String)| {
        Primitive::pure(name, summary).positional(&["text"]).example(example).takes_placeholders().computes(
            move |call, Text { text }| {
                send(call, text);
                Ok(())
            },
        )
    };
    registry.add(say("log", "Shows a line among the progress.", r#"log("checking")"#, |call, text| {
        call.log(text)
    }));
    registry.add(say("warn", "Shows a warning.", r#"warn("no backup")"#, |call, text| call.warn(text)));
    registry.add(say(
        "next_step",
        "Suggests a command at the end of a successful run.",
        r#"next_step("kubectl get nodes")"#,
        |call, text| call.dispatcher.report.lock().next_steps.push(call.redactor().text(&text)),
    ));
    registry.add(say(
        "deferred",
        "Names work that a plan has to leave out, because it depends on changes not yet made.",
        r#"if deployment().planning { deferred("configure the new server"); }"#,
        |call, text| call.dispatcher.defer(&text),
    ));
    registry.add(
        Primitive::pure(
            "output",
            "Sets a result of the run, shown at its end and under `outputs` with --json.",
        )
        .positional(&["name", "value"])
        .example(r#"output("url", "https://example.com")"#)
        .takes_placeholders()
        .computes(|call, Output { name, value }| {
            call.dispatcher.report.lock().outputs.insert(name, call.redactor().value(&value));
            Ok(())
        }),
    );
    registry.add(
        Primitive::pure("fail", "Raises an error.")
            .positional(&["message"])
            .example(r#"if 1 > 2 { fail("no room", #{ remedy: "use a larger range" }); }"#)
            .takes_placeholders()
            .computes(|_, Failure { message, remedy, refusal }| {
                let kind = if refusal { ErrorKind::Refused } else { ErrorKind::Failed };
                Err::<(), _>(Error { remedy, ..Error::new(kind, message) })
            }),
    );
    registry.add(
        Primitive::pure("reject", "Raises one error that lists all the problems, unless there are none.")
            .positional(&["subject", "problems"])
            .example(r#"reject("parameters", [])"#)
            .takes_placeholders()
            .computes(|_, Problems { subject, problems }| {
                Error::unless_empty(&subject, &problems).map_err(|error| error.remedy("nothing was changed"))
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    /// The changes to ask about.
    changes: Vec<Proposed>,
}

#[derive(Deserialize, JsonSchema)]
struct Proposed {
    /// What would happen to it.
    action: Action,
    /// Its kind, as plans show it.
    kind: String,
    /// Its name.
    name: String,
    /// Why, in a few words.
    detail: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Sleep {
    /// How long.
    seconds: Seconds,
}

fn register_plan(registry: &mut Registry) {
    registry.add(
        Primitive::pure("is_known", "Whether a value is free of the placeholders that a plan uses.")
            .positional(&["value"])
            .example(r#"is_known("10.0.0.1")"#)
            .takes_placeholders()
            .computes(|_, AnyValue { value }| Ok(!unknown::within(&value))),
    );
    registry.add(
        Primitive::read(
            "confirm",
            "Asks about several changes in one question, and raises unless the operator agrees. \
             The deletions among them are not asked about again.",
        )
        .positional(&["changes"])
        .example(r#"confirm([#{ action: "delete", kind: "server", name: "old-1" }])"#)
        .takes_placeholders()
        .runs(|call, Confirm { changes }| async move {
            let change = |Proposed { action, kind, name, detail }| Change { action, kind, name, detail };
            call.approve(&changes.into_iter().map(change).collect::<Vec<_>>()).await
        }),
    );
    registry.add(
        Primitive::read("sleep", "Pauses, except in a plan.")
            .positional(&["seconds"])
            .example("sleep(0.01)")
            .runs(|call, Sleep { seconds }| async move {
                if !call.planning() {
                    tokio::time::sleep(seconds.0).await;
                }
                Ok(())
            }),
    );
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct About {
    /// The deployment's name.
    name: String,
    /// The script's file name, without its ending.
    flow: String,
    /// The random id that its resources carry.
    id: String,
    /// The labels that mark a resource as its own.
    labels: BTreeMap<String, String>,
    /// Whether this is a plan.
    planning: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    /// The name.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Generate {
    /// The name that it is stored under.
    name: String,
    /// How many random bytes. The secret has twice as many hex digits.
    #[serde(default = "default_bytes")]
    #[schemars(range(min = 8, max = 1024))]
    bytes: usize,
}

fn default_bytes() -> usize {
    32
}

#[derive(Deserialize, JsonSchema)]
struct KeepSecret {
    /// The name that it is stored under.
    name: String,
    /// The secret.
    content: String,
    /// What needs it after the deployment is gone, such as backups. `destroy` then keeps all its secrets.
    needed_for: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Keep {
    /// The name that it is stored under.
    name: String,
    /// The text to store.
    content: String,
}

fn register_state(registry: &mut Registry) {
    registry.add(
        Primitive::pure("deployment", "Describes the deployment that this run works on.")
            .example("deployment().name")
            .runs(about),
    );
    registry.add(
        Primitive::pure(
            "env",
            "An environment variable, or nothing. Names that suggest a credential are masked.",
        )
        .positional(&["name"])
        .example(r#"env("KHOST_EXAMPLE")"#)
        .computes(variable),
    );
    registry.add(
        Primitive::pure(
            "mark_secret",
            "Masks all text in a value wherever khost shows it from now on, and returns it.",
        )
        .positional(&["value"])
        .example(r#"mark_secret("correct horse")"#)
        .computes(|call, AnyValue { value }| {
            call.redactor().add_all(&value);
            Ok(value)
        }),
    );
    registry.add(
        Primitive::read(
            "generate_secret",
            "A random secret that is saved in local state, and is the same on every run.",
        )
        .positional(&["name"])
        .example(r#"generate_secret("database-password")"#)
        .runs(|call, Generate { name, bytes }| async move {
            call.deployment().await?.secret(&name, || Ok(random_hex(bytes)))
        }),
    );
    registry.add(
        Primitive::read("keep_secret", "Saves a secret in local state, in place of any of that name.")
            .positional(&["name", "content"])
            .example(r#"keep_secret("api-key", "from-elsewhere")"#)
            .runs(|call, KeepSecret { name, content, needed_for }| async move {
                let deployment = call.deployment().await?;
                deployment.keep_secret(&name, &content)?;
                needed_for.map_or(Ok(()), |purpose| deployment.outlive_destroy(purpose))
            }),
    );
    registry.add(
        Primitive::read("stored_secret", "A secret from local state, or nothing.")
            .positional(&["name"])
            .example(r#"stored_secret("api-key")"#)
            .runs(|call, Name { name }| async move { Ok(call.deployment().await?.stored_secret(&name)) }),
    );
    registry.add(
        Primitive::read("state_file", "Saves a private file beside the local state, and returns its path.")
            .positional(&["name", "content"])
            .example(r#"state_file("notes.txt", "hello")"#)
            .takes_placeholders()
            .runs(state_file),
    );
    registry.add(
        Primitive::read(
            "has_state_file",
            "Whether `state_file` has saved this file since the last `destroy`.",
        )
        .positional(&["name"])
        .example(r#"has_state_file("notes.txt")"#)
        .runs(|call, Name { name }| async move { Ok(call.deployment().await?.has_file(&name)) }),
    );
}

async fn about(call: Call, _: Nothing) -> Result<About> {
    let deployment = call.deployment().await?;
    let identity = deployment.identity();
    Ok(About {
        name: identity.name().to_owned(),
        flow: identity.flow().to_owned(),
        id: deployment.id().to_owned(),
        labels: identity.labels(),
        planning: call.planning(),
    })
}

fn variable(call: &Call, Name { name }: Name) -> Result<Option<String>> {
    let value = call.env().get(&name);
    let upper = name.to_uppercase();
    if upper.ends_with("_KEY") || ["TOKEN", "SECRET", "PASS"].iter().any(|word| upper.contains(word)) {
        value.iter().for_each(|secret| call.redactor().add(secret));
    }
    Ok(value.map(Into::into))
}

async fn state_file(call: Call, Keep { name, content }: Keep) -> Result<PathBuf> {
    call.deployment().await?.save_file(&name, content.as_bytes())
}
