//! Messages, outputs, consent and pauses.

use schemars::JsonSchema;
use serde::Deserialize;

use super::AnyValue;
use crate::{Action, Call, Change, Error, ErrorKind, Primitive, Registry, Seconds, Value, unknown};

pub(super) fn register(registry: &mut Registry) {
    register_messages(registry);
    register_plan(registry);
}

#[derive(Deserialize, JsonSchema)]
struct Text {
    /// The text.
    text: String,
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
