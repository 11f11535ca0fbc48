//! The prompt, in a pseudo-terminal and on a pipe.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::pty::{Winsize, openpty};
use tokio::process::Child;

use crate::support::{Operator, Outcome, Site};

/// Reached only by a test that is about to fail.
const GIVE_UP: Duration = Duration::from_secs(120);
/// The line editor turns on bracketed paste when it is ready for an entry.
const READY: &str = "\u{1b}[?2004h";
const SERVER: &str =
    r#"create_server(#{ name: "web-1", server_type: "cx23", image: "ubuntu-24.04", location: "fsn1" })"#;

struct Screen {
    khost: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    /// What has been written since the last thing that was awaited.
    unread: Vec<u8>,
}

impl Screen {
    fn open(operator: &Operator, arguments: &str) -> Self {
        let size = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = openpty(&size, None).unwrap();
        let stream = || Stdio::from(terminal.slave.try_clone().unwrap());
        let mut command = operator.command(arguments);
        command.env("TERM", "xterm").stdin(stream()).stdout(stream()).stderr(stream());
        let own_the_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(std::io::stdin())?)
        };
        // SAFETY: between fork and exec it makes two system calls. They let Ctrl-C become a signal.
        let khost = unsafe { command.pre_exec(own_the_terminal) }.spawn().unwrap();

        let keyboard = File::from(terminal.master);
        let (mut display, (sender, output)) = (keyboard.try_clone().unwrap(), channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut buffer) {
                sender.send(buffer[..count].to_vec()).ok();
            }
        });
        let mut screen = Self { khost, keyboard, output, unread: Vec::new() };
        screen.until(READY);
        screen
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the text, and gives all that came before it, without colours.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                let read: Vec<u8> = self.unread.drain(..at + text.len()).collect();
                return console::strip_ansi_codes(&String::from_utf8_lossy(&read)).replace('\r', "");
            }
            let Ok(more) = self.output.recv_timeout(GIVE_UP) else {
                panic!("no {text:?} in {:?}", String::from_utf8_lossy(&self.unread));
            };
            self.unread.extend(more);
        }
    }

    /// Types the keys and Enter, and gives what the entry printed.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> String {
        self.press(keys).press("\r").until("\u{1b}[?2004l");
        self.until(READY).trim().to_owned()
    }

    async fn leave(mut self) {
        assert!(self.press("\u{4}").khost.wait().await.unwrap().success());
    }
}

async fn piped(operator: &Operator, arguments: &str, input: &str) -> Outcome {
    operator.write("input", input);
    let mut command = operator.command(arguments);
    command.stdin(File::open(operator.path("input")).unwrap()).output().await.unwrap().into()
}

#[tokio::test]
async fn ctrl_c_and_errors_lose_nothing() {
    let rhai = ["repl", "let n = 2;", "fn times(a) {\r a * 21\r}", "loop {}"];
    let lua = ["repl --lua", "local n = 2", "function times(a)\r return a * 21\rend", "while true do end"];
    for [arguments, variable, function, endless] in [rhai, lua] {
        let me = Operator::new();
        let mut screen = Screen::open(&me, arguments);
        assert_eq!([screen.enter(variable), screen.enter(function)], ["", ""]);
        assert!(screen.enter("tiems(n)").contains("did you mean `times`?"));
        for work in ["sleep(1000)", endless] {
            screen.press(&format!("print(111 * 3); {work}\r")).until("333");
            assert!(screen.press("\u{3}").until(READY).contains("interrupted"));
        }
        screen.press("half a line\u{3}").until(READY);
        assert_eq!(screen.enter("times(n)"), "42");
        screen.leave().await;
    }
}

#[tokio::test]
async fn typing_is_completed_explained_and_coloured() {
    let me = Operator::new();
    let mut screen = Screen::open(&me, "repl");
    screen.enter("let range = cidr_pa\t\"10.0.0.0/24\");");
    assert_eq!(screen.enter("ran\t.pre\t"), "24");
    assert!(screen.enter("to_json([1], #{ pr\ttrue })").contains("[\n  1\n]"));
    screen.press("ssh_exec(").until("ssh_exec(host, command, options?)");
    screen.press("\"a\"").until("\u{1b}[32m\"a\"");
    screen.press("\u{3}").until(READY);
    assert!(screen.enter(":he\tcidr_ho\t").starts_with("cidr_host("));
    screen.leave().await;
}

#[tokio::test]
async fn secrets_stay_off_the_screen_and_out_of_history_and_saved_scripts() {
    let me = Operator::new();
    let mut screen = Screen::open(&me, "repl");
    screen.enter(r#"let word = "hunter22";"#);
    assert_eq!(screen.enter("[mark_secret(word)]"), r#"["[secret]"]"#);
    screen.enter(":save kept.rhai");
    screen.enter("6 * 7");
    screen.leave().await;
    let history = me.read("state/history.rhai");
    assert!(
        history.contains("mark_secret(word)")
            && !(history + me.read("kept.rhai").as_str()).contains("hunter")
    );
    assert_eq!(me.path("state/history.rhai").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut screen = Screen::open(&me, "repl");
    assert_eq!(screen.enter("\u{1b}[A"), "42");
    screen.leave().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn resources_print_as_a_table_and_a_deletion_is_asked_about() {
    let site = Site::start().await;
    let mut screen = Screen::open(&site, "repl");
    screen.enter(SERVER);
    let table = screen.enter("list_servers()");
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains("name status server_type location") && words.contains("web-1 running cx23 fsn1"),
        "{table}"
    );

    screen.press("delete_server(\"web-1\")\r").until("Type yes");
    assert!(screen.press("no\r").until(READY).contains("not confirmed"));
    screen.press("delete_server(\"web-1\")\r").until("Type yes");
    screen.press("yes\r").until(READY);
    assert!(screen.enter("list_servers()").ends_with("[]"));
    screen.leave().await;
}

#[tokio::test]
async fn piped_input_gives_bare_results_and_saves_what_worked() {
    let rhai =
        "fn f() { 1 }\nfn f() { 2 }\nlet a = [f(),\n  3]\na\nnope()\nprint(a[1])\n:save s.rhai\n:save s.rhai";
    let lua =
        "function f() return 2 end\nlocal a = {f(),\n  3}\na\nnope()\nprint(a[2])\n:save s.lua\n:save s.lua";
    for (arguments, input, file, list) in
        [("repl", rhai, "s.rhai", "[2, 3]"), ("repl --lua", lua, "s.lua", "{2, 3}")]
    {
        let me = Operator::new();
        let outcome = piped(&me, arguments, input).await.fails(&[
            "no function `nope`",
            "cannot save",
            "2 entries failed",
        ]);
        assert_eq!(outcome.stdout, format!("{list}\n3\n"));
        assert_eq!(me.khost(&format!("run {file}")).await.ok().stdout, "3\n");
        assert_eq!(
            piped(&me, arguments, &format!(":load {file}\nf()\n:quit\nf()")).await.ok().stdout,
            "3\n2\n"
        );
        piped(&me, arguments, "print(1,").await.fails(&["syntax error"]);
    }
}

#[tokio::test]
async fn a_plan_at_the_prompt_changes_nothing() {
    let site = Site::start().await;
    let outcome = site.untouched(piped(&site, "repl --plan", &format!("let s = {SERVER};\ns.id + 1"))).await;
    outcome.ok().says(&["server web-1", "A plan leaves out the work from <entry 2>:1"]);
}

#[tokio::test]
async fn an_attached_prompt_has_the_deployments_hosts_and_cluster() {
    let me = Operator::new();
    me.khost("run hetzner_k3s --sim --set name=prod").await.ok();
    let input = "params.name\n#hosts\n#kubectl_list(cluster, 'nodes')\nssh_exec(hosts[1], 'true').status";
    assert_eq!(piped(&me, "repl prod --sim --lua", input).await.ok().stdout, "\"prod\"\n3\n3\n0\n");
}
