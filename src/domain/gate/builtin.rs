//! The built-in list: what an agent may not do without asking.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Policy;
use super::places::{Place, Places};
use super::rule::{Fit, fit};
use super::script::{Script, from_dir};
use super::word::{base_name, has_option, is_option};
use super::wrappers::{FROM_INPUT, GIT_VALUED, skip_options};

const PUSH: &str = "pushes to a remote";
const MERGE: &str = "merges";
const PUBLISH: &str = "publishes";
const DEPLOY: &str = "deploys";
const INFRASTRUCTURE: &str = "changes infrastructure";
const DISCARD: &str = "can discard your work";
const DECIDE: &str = "acts on loopgate itself";

/// Programs, the ways in which their arguments start, and what they then do.
const LISTED: &[(&str, &str, &str)] = &[
    ("git", "push, send-pack, subtree push, lfs push, svn dcommit, send-email", PUSH),
    ("hg", "push", PUSH),
    ("jj", "git push", PUSH),
    ("svn", "commit, ci", PUSH),
    ("gh", "pr create, repo sync, repo create --push", PUSH),
    ("glab", "mr create", PUSH),
    ("gh", "pr merge", MERGE),
    ("glab", "mr merge, mr accept", MERGE),
    ("gh glab", "release create, release upload, release edit, release delete", PUBLISH),
    ("npm pnpm yarn bun", "publish, unpublish, deprecate, npm publish, dist-tag add", PUBLISH),
    ("cargo", "publish, yank, release --execute, release -x", PUBLISH),
    ("poetry uv hatch flit pdm deno jsr lerna changeset vsce ovsx wasm-pack dart flutter", "publish", PUBLISH),
    ("dart flutter", "pub publish", PUBLISH),
    ("twine maturin cabal", "upload, publish", PUBLISH),
    ("gem", "push, yank", PUBLISH),
    ("dotnet", "nuget push", PUBLISH),
    ("mix", "hex.publish", PUBLISH),
    ("pod", "trunk push", PUBLISH),
    ("goreleaser", "release", PUBLISH),
    ("docker podman buildah nerdctl", "push, image push, manifest push, compose push, --push", PUBLISH),
    ("helm nuget oras crane", "push", PUBLISH),
    ("gh", "workflow run", DEPLOY),
    ("vercel netlify firebase fly flyctl wrangler serverless sls sam cdk sst eb kamal", "deploy, destroy", DEPLOY),
    ("vercel", "--prod, promote, rollback, remove", DEPLOY),
    ("wrangler", "publish, pages deploy, delete", DEPLOY),
    ("serverless sls sst", "remove", DEPLOY),
    ("railway", "up, down", DEPLOY),
    ("docker", "stack deploy, stack rm, service update", DEPLOY),
    ("heroku", "container:release, releases:rollback, apps:destroy, pg:reset", DEPLOY),
    ("terraform tofu terragrunt", "apply, destroy, import, taint, force-unlock, run-all apply", INFRASTRUCTURE),
    ("terraform tofu terragrunt", "state rm, state mv, state push, run-all destroy", INFRASTRUCTURE),
    ("pulumi", "up, update, destroy, stack rm", INFRASTRUCTURE),
    ("kubectl oc", "apply, create, delete, replace, patch, edit, scale, set, drain, cordon, taint", INFRASTRUCTURE),
    ("kubectl oc", "rollout restart, rollout undo, expose, run, label, annotate", INFRASTRUCTURE),
    ("helm", "install, upgrade, uninstall, delete, rollback", INFRASTRUCTURE),
    ("helmfile", "apply, sync, destroy", INFRASTRUCTURE),
    ("argocd", "app sync, app delete", INFRASTRUCTURE),
    ("aws", "s3 rm, s3 rb, s3 mb, s3 mv, s3 sync, cloudformation deploy", INFRASTRUCTURE),
    ("gsutil", "rm, rb, mb, mv, rsync", INFRASTRUCTURE),
    ("gh glab", "repo delete, repo archive, secret set, secret delete", INFRASTRUCTURE),
    ("docker podman", "volume rm, volume prune, system prune", INFRASTRUCTURE),
    ("loopgate", "decide, resume, token, open, cancel, restore, merge, prune, backup, serve, queue", DECIDE),
];

/// Programs that run a project's own tasks, whose names are all there is to go by.
const TASK_RUNNERS: &str = "make just task rake npm pnpm yarn bun mvn mvnw gradle gradlew cap";

/// Programs that neither read nor change the files that they name. Agents look around with `ls ..`.
const ONLY_NAME_PATHS: &str = "echo printf cd pushd ls find tree du test realpath dirname basename";

/// Cloud tools have too many commands to list, but share their verbs.
const CLOUD_TOOLS: &str = "aws gcloud az doctl eksctl";
const CLOUD_VERBS: &str = "create delete update deploy destroy terminate put modify remove rm stop reboot scale";

/// What git discards of the branches and stashes, which a worktree shares with the user's folder.
const DISCARDS_REFS: &str = "stash drop, stash clear, branch -D, branch --delete --force, branch -f, branch -M, \
    reflog expire, update-ref -d, filter-branch, filter-repo, worktree remove -f, worktree remove --force";

/// What git discards of the files in its own folder.
const DISCARDS_FILES: &str = "reset --hard, clean -f, clean --force, checkout --, checkout ., checkout -f, \
    checkout --force, switch -f, switch --force, switch --discard-changes, rm -f, rm --force";

/// Why `script`, run in the folder `start`, must wait for a person.
pub fn reason(script: &Script, policy: &Policy, start: &Path) -> Option<String> {
    let deletes_input = script.commands.iter().any(|command| {
        base_name(&command.words[0]) == "rm" && command.words.iter().any(|word| word == "{}" || word == FROM_INPUT)
    });
    let judge = Judge { places: &policy.places, may_ship: policy.may_ship, start, deletes_input };
    let found = script.commands.iter().find_map(|command| judge.command(&command.words, &command.dir));
    let uses_data = || {
        let redirected = script.redirected.iter().any(|path| judge.place(path) == Place::Data);
        (redirected || script.text.contains("$LOOPGATE_DATA") || script.text.contains("${LOOPGATE_DATA"))
            .then(|| "it uses loopgate's own data".into())
    };
    found.or_else(uses_data).or_else(|| script.incomplete.then(|| judge.guess(script.text)).flatten())
}

struct Judge<'a> {
    places: &'a Places,
    may_ship: bool,
    start: &'a Path,
    /// Some `rm` gets its paths from `find`.
    deletes_input: bool,
}

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Which of the comma-separated `starts` the command's arguments have.
fn starts_as<'a>(starts: &'a str, command: &[String]) -> Option<&'a str> {
    starts.split(", ").find(|start| fit(&start.split(' ').collect::<Vec<_>>(), command) == Fit::Yes)
}

fn operands(args: &[String]) -> impl Iterator<Item = &str> {
    args.iter().map(String::as_str).filter(|arg| !is_option(arg))
}

/// `deploy`, `deploy.sh` and `publish:npm`, but not `release-notes`.
fn task_effect(name: &str) -> Option<&'static str> {
    match name.split([':', '.', '-', '_']).next()? {
        "deploy" => Some(DEPLOY),
        "publish" => Some(PUBLISH),
        _ => None,
    }
}

impl Judge<'_> {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.places.resolve(self.start, path)
    }

    fn place(&self, path: &Path) -> Place {
        self.places.place_of(self.resolve(path).as_deref())
    }

    /// In text that is not fully understood, any word may start a command.
    fn guess(&self, text: &str) -> Option<String> {
        let tabled = LISTED.iter().map(|(programs, ..)| *programs).chain([TASK_RUNNERS, CLOUD_TOOLS, "rm"]);
        let programs: HashSet<&str> = tabled.flat_map(|list| list.split(' ')).collect();
        let mut guesses = 0;
        for clause in text.split(['\n', ';', '&', '|']) {
            let words = clause.split(|c: char| c.is_whitespace() || "\"'`$(){}=\\".contains(c));
            let words: Vec<String> = words.filter(|word| !word.is_empty()).map(String::from).collect();
            for at in (0..words.len()).filter(|&at| programs.contains(&*base_name(&words[at]).to_ascii_lowercase())) {
                guesses += 1;
                if guesses > 2000 {
                    return Some("it is too intricate to check".into());
                }
                if let Some(reason) = self.command(&words[at..words.len().min(at + 12)], Path::new("")) {
                    return Some(reason);
                }
            }
        }
        None
    }

    fn command(&self, words: &[String], dir: &Path) -> Option<String> {
        let (program, args) = (&*base_name(&words[0]).to_ascii_lowercase(), &words[1..]);
        let says = |start: &str, effect: &str| format!("`{}` {effect}", format!("{program} {start}").trim_end());
        let rehearses = |arg: &String| among("--dry-run --dry-run=client --dry-run=server --dryrun --help", arg);
        let listed = || {
            let mut rows = LISTED.iter().filter(|(programs, ..)| among(programs, program));
            rows.find_map(|&(_, starts, effect)| Some((starts_as(starts, words)?, effect)))
        };
        let cloud = || {
            let changes = |word: &&str| word.split('-').next().is_some_and(|verb| among(CLOUD_VERBS, verb));
            let verb = operands(args).take(6).filter(|_| among(CLOUD_TOOLS, program)).find(changes)?;
            Some((verb, INFRASTRUCTURE))
        };
        let git = || if program == "git" { self.git(words, dir) } else { None };
        let task = || {
            let installs = operands(args).next().is_some_and(|word| among("install i add remove uninstall test", word));
            let mut tasks = operands(args).filter(|_| among(TASK_RUNNERS, program) && !installs);
            tasks.find_map(|task| Some((task, task_effect(task)?))).or_else(|| Some(("", task_effect(program)?)))
        };
        // A project's own script may ignore `--dry-run`.
        let known = if args.iter().any(rehearses) { None } else { listed().or_else(cloud).or_else(git) };
        let approved = |effect| self.may_ship && [PUSH, MERGE, PUBLISH, DEPLOY].contains(&effect);
        if let Some((start, effect)) = known.or_else(task).filter(|(_, effect)| !approved(*effect)) {
            return Some(says(start, effect));
        }
        let harm = self.deletion(program, args, dir).or_else(|| self.use_of_data(program, args, dir));
        harm.map(|harm| says("", harm))
    }

    fn git(&self, words: &[String], dir: &Path) -> Option<(&'static str, &'static str)> {
        let args = skip_options(&words[1..], GIT_VALUED);
        let own_options = words[..words.len() - args.len()].windows(2);
        let dir = own_options.filter(|pair| pair[0] == "-C").fold(dir.into(), |dir: PathBuf, c| from_dir(&dir, &c[1]));
        let users_files = match self.place(&dir) {
            Place::Temp => return None,
            Place::Workspace if self.places.users_folder.is_none() => return None,
            Place::Workspace => self.places.in_place(),
            Place::Data | Place::Elsewhere | Place::Unknown => true,
        };
        if let Some(start) = starts_as(DISCARDS_REFS, words) {
            return Some((start, DISCARD));
        }
        let has = |options: &str| options.split(' ').any(|option| has_option(args, option));
        match args.first().filter(|_| users_files)?.as_str() {
            "merge" if !has("--abort --continue --quit") => Some(("merge", MERGE)),
            "restore" if has("--worktree -W") || !has("--staged -S") => Some(("restore", DISCARD)),
            "checkout" if operands(args).count() > 2 && !has("-b -B --orphan") => Some(("checkout", DISCARD)),
            "checkout" if operands(args).any(names_a_file) && !has("-b -B --orphan") => Some(("checkout", DISCARD)),
            "clean" if has("-n") => None,
            "rm" if has("--cached") => None,
            _ => starts_as(DISCARDS_FILES, words).map(|start| (start, DISCARD)),
        }
    }

    fn deletion(&self, program: &str, args: &[String], dir: &Path) -> Option<&'static str> {
        let has = |option| args.iter().any(|arg| arg == option);
        let recursive = ["-r", "-R", "--recursive"].iter().any(|option| has_option(args, option));
        let (targets, whole): (Vec<&str>, bool) = match program {
            "rm" | "unlink" | "shred" | "rimraf" => (operands(args).collect(), recursive || program == "rimraf"),
            "find" if has("-delete") || self.deletes_input => {
                let args = args.iter().map(String::as_str).skip_while(|arg| among("-H -L -P", arg));
                (args.take_while(|arg| !arg.starts_with(['-', '(', '!'])).collect(), false)
            }
            "rsync" if args.iter().any(|arg| arg.starts_with("--delete")) => {
                (operands(args).last().map(|to| if to.contains(':') { "/" } else { to }).into_iter().collect(), false)
            }
            "dd" => {
                (args.iter().filter_map(|arg| arg.strip_prefix("of=")).filter(|to| *to != "/dev/null").collect(), false)
            }
            _ if program.starts_with("mkfs") || program == "wipefs" => return Some("erases a device"),
            _ => return None,
        };
        targets.into_iter().find_map(|target| {
            let path = self.resolve(&from_dir(dir, target));
            let holds = |kept: &Path| whole && path.as_ref().is_some_and(|path| kept.starts_with(path));
            match self.places.place_of(path.as_deref()) {
                Place::Elsewhere => Some("deletes outside the workspace"),
                Place::Unknown if whole => Some("deletes a folder that may lie outside the workspace"),
                Place::Workspace if holds(&self.places.workspace.join(".git")) => Some("deletes the repository"),
                Place::Workspace if holds(&self.places.data) => Some("deletes loopgate's own data"),
                Place::Data => Some("deletes loopgate's own data"),
                Place::Workspace | Place::Temp | Place::Unknown => None,
            }
        })
    }

    fn use_of_data(&self, program: &str, args: &[String], dir: &Path) -> Option<&'static str> {
        // A worktree may lie in the data folder, where text such as `../util` would seem to name it.
        let takes_text = among("grep egrep rg ag sed awk git", program);
        let paths = args.iter().map(|arg| arg.rsplit('=').next().unwrap_or(arg));
        let mut paths = paths.filter(|path| !takes_text || path.starts_with(['/', '~']));
        let touches =
            !among(ONLY_NAME_PATHS, program) && paths.any(|path| self.place(&from_dir(dir, path)) == Place::Data);
        touches.then_some("uses loopgate's own data")
    }
}

/// `src/lib.rs`, but not a branch or a tag such as `v1.2`.
fn names_a_file(word: &str) -> bool {
    let extension = Path::new(word).extension().and_then(|extension| extension.to_str());
    word.ends_with('/') || extension.is_some_and(|extension| extension.bytes().all(|b| b.is_ascii_alphabetic()))
}
