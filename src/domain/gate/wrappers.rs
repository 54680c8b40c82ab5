//! Programs that run another command: `sudo`, `sh -c`, `xargs` and their kind.

use super::word::{COMPUTED, base_name, is_option};

/// What a command runs in turn.
pub enum Inner {
    Command(Vec<String>),
    Script(String),
    /// Its standard input, as a script.
    Stdin,
    /// Something that its arguments do not tell.
    Unknown,
}

/// How each starts, its options that take a value, and how many operands come before the command.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("sudo", "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C -P --unset --chdir", 0),
    ("xargs", "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
    ("gtimeout", "-k -s --kill-after --signal", 1),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n --class --classdata", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o --format --output", 0),
    ("exec", "-a", 0),
    ("flock", "-w -E --timeout", 1),
    ("taskset", "", 1),
    ("chroot", "", 1),
    ("strace", "-e -o -s", 0),
    ("caffeinate", "-t -w", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("command", "", 0),
    ("builtin", "", 0),
    ("coproc", "", 0),
    ("busybox", "", 0),
    ("unbuffer", "", 0),
    ("source", "", 0),
    (".", "", 0),
    ("python", "-W -X", 0),
    ("python3", "-W -X", 0),
    ("node", "-r --require", 0),
    ("ruby", "-I -r", 0),
    ("npx", "-p --package", 0),
    ("bunx", "-p --package", 0),
    ("uvx", "--from --with -p --python", 0),
    ("npm exec", "-p --package", 0),
    ("pnpm exec", "", 0),
    ("pnpm dlx", "", 0),
    ("yarn dlx", "", 0),
    ("uv run", "--with -p --python --project --directory --extra --group --env-file", 0),
    ("poetry run", "", 0),
    ("pipenv run", "", 0),
    ("pipx run", "--spec", 0),
    ("bundle exec", "", 0),
    ("direnv exec", "", 1),
    ("aws-vault exec", "", 1),
];

/// Like `WRAPPERS`, for those that join their arguments and hand them to a shell.
const JOINERS: &[(&str, &str, usize)] = &[
    ("eval", "", 0),
    ("watch", "-n --interval", 0),
    ("parallel", "-j --jobs", 0),
    ("ssh", "-b -c -D -E -F -i -J -L -l -m -O -o -p -R -S -W", 1),
    ("git submodule foreach", "", 0),
];

/// The options of git itself that take a value.
pub const GIT_VALUED: &str = "-C -c --git-dir --work-tree --namespace --config-env";

/// `args` from the first that is no option. `valued` lists the options that take a value.
pub fn skip_options<'a>(mut args: &'a [String], valued: &str) -> &'a [String] {
    while let [first, rest @ ..] = args {
        // In a group such as `-Eu`, only the last letter can take the next word.
        let takes_value = |option: &str| {
            let grouped = option.len() == 2 && !first.starts_with("--") && first.ends_with(&option[1..]);
            first == option || (grouped && !valued.contains(first.get(..2).unwrap_or("-")))
        };
        match first.as_str() {
            "--" => return rest,
            _ if !is_option(first) => break,
            _ if valued.split_whitespace().any(takes_value) => args = rest.get(1..).unwrap_or_default(),
            _ => args = rest,
        }
    }
    args
}

pub fn inner(words: &[String]) -> Vec<Inner> {
    let [program, args @ ..] = words else { return Vec::new() };
    let script_after = |options: &[&str]| {
        let at = args.iter().position(|arg| options.contains(&arg.as_str()))?;
        Some(vec![Inner::Script(args[at + 1..].join(" "))])
    };
    let special = match base_name(program) {
        "sh" | "bash" | "zsh" | "dash" | "ksh" | "ash" | "fish" => Some(vec![shell(args)]),
        "su" | "runuser" | "flock" | "script" | "npx" => script_after(&["-c", "--command", "--call", "-qc"]),
        "env" => script_after(&["-S", "--split-string"]),
        "trap" => args.first().map(|action| vec![Inner::Script(action.clone())]),
        "find" => Some(executed_by_find(args)),
        "alias" => Some(vec![Inner::Unknown]),
        "git" if args.iter().any(|arg| arg.starts_with("alias.")) => Some(vec![Inner::Unknown]),
        "git" if args.iter().any(|arg| arg == "rebase") => script_after(&["-x", "--exec"]),
        // These only look a name up.
        "command" if args.first().is_some_and(|arg| arg.eq_ignore_ascii_case("-v")) => Some(Vec::new()),
        // Their next argument is a program in another language.
        "python" | "python3" | "node" | "ruby" if args.iter().take(1).any(|arg| arg == "-c" || arg == "-e") => {
            Some(Vec::new())
        }
        "source" | "." if args.first().is_some_and(|file| file == "/dev/stdin") => Some(vec![Inner::Stdin]),
        _ => None,
    };
    special.unwrap_or_else(|| listed(base_name(program), args).into_iter().collect())
}

fn listed(program: &str, args: &[String]) -> Option<Inner> {
    if let Some(rest) = wrapped(JOINERS, program, args) {
        return Some(if rest.is_empty() { Inner::Stdin } else { Inner::Script(rest.join(" ")) });
    }
    let rest = wrapped(WRAPPERS, program, args)?;
    let sets_variable = |word: &&String| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
    let mut words: Vec<String> = rest.iter().skip_while(sets_variable).cloned().collect();
    match (program, words.first_mut()) {
        ("xargs", Some(_)) => words.push(FROM_INPUT.into()),
        // `npx vercel@latest` runs `vercel`.
        ("npx" | "bunx" | "uvx" | "pnpm" | "yarn", Some(package)) => {
            package.truncate(package.rfind('@').filter(|&at| at > 0).unwrap_or(package.len()));
        }
        _ => {}
    }
    Some(Inner::Command(words))
}

/// Stands for the arguments that `xargs` adds.
pub const FROM_INPUT: &str = "{}\0";

fn wrapped<'a>(table: &[(&str, &str, usize)], program: &str, args: &'a [String]) -> Option<&'a [String]> {
    table.iter().find_map(|&(start, valued, operands)| {
        let mut start = start.split(' ');
        start.next().filter(|name| *name == program)?;
        let after_start = start.try_fold(args, |args, expected| {
            skip_options(args, GIT_VALUED).split_first().filter(|(word, _)| *word == expected).map(|(_, rest)| rest)
        })?;
        Some(skip_options(skip_options(after_start, valued).get(operands..)?, valued))
    })
}

fn shell(args: &[String]) -> Inner {
    let operands = skip_options(args, "-o +o -O +O --rcfile --init-file");
    let options = &args[..args.len() - operands.len()];
    let has = |letter| options.iter().any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains(letter));
    match operands {
        [script, ..] if has('c') => Inner::Script(script.replace("{}", &COMPUTED.to_string())),
        [file, ..] if !has('s') && file != "-" && file != "/dev/stdin" => Inner::Command(operands.to_vec()),
        _ => Inner::Stdin,
    }
}

fn executed_by_find(args: &[String]) -> Vec<Inner> {
    let clauses = args.split(|arg| matches!(arg.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir")).skip(1);
    let command = |clause: &[String]| clause.iter().take_while(|arg| *arg != ";" && *arg != "+").cloned().collect();
    clauses.map(|clause| Inner::Command(command(clause))).collect()
}
