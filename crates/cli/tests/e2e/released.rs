//! Scripts and files from the first release still work.

use serde_json::Value;

use crate::compare::Results;
use crate::support::on_host;

/// The name under which each command's results were saved, and the command.
fn commands(released: &Results) -> Vec<(String, String)> {
    let lines = released.read("commands.txt");
    let split = lines.lines().map(|line| line.split_once(' ').unwrap());
    split.map(|(name, words)| (name.into(), words.into())).collect()
}

/// Whether `new` has every field of `old`, with a value of the same type where both have one.
#[track_caller]
fn assert_has_the_fields(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, old) in old {
                let new = new.get(key).unwrap_or_else(|| panic!("{at}.{key} is gone"));
                assert_has_the_fields(old, new, &format!("{at}.{key}"));
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for (index, old) in old.iter().enumerate() {
                // A survey has the backends that are installed.
                let alike = new.iter().filter(|new| new["backend"] == old["backend"]);
                match alike.take(index + 1).last() {
                    Some(new) => assert_has_the_fields(old, new, at),
                    None => assert!(at.starts_with("survey") && old["backend"] != "IPC", "{at}"),
                }
            }
        }
        (Value::Null, _) | (_, Value::Null) => {}
        _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{at}: {new}"),
    }
}

#[test]
fn every_flag_is_still_there() {
    for line in Results::from("0.1.0").read("flags.txt").lines() {
        let (command, flags) = line.split_once(' ').unwrap();
        let help = on_host(&format!("{command} --help")).succeeded().stdout;
        let entries = help.lines().filter_map(|it| it.get(6..)?.split([' ', '[']).next());
        let listed = Vec::from_iter(entries);
        let is_gone = |flag: &&str| !listed.contains(flag);
        assert_eq!(Vec::from_iter(flags.split(' ').filter(is_gone)), [""; 0], "{command}");
    }
}

#[test]
fn the_same_commands_still_write_the_same_settings_fields_and_columns() {
    let released = Results::from("0.1.0");
    for (name, words) in commands(&released) {
        let new = released.run(&format!("{words} --json - --csv new.csv")).succeeded().json();
        let old: Value = serde_json::from_str(&released.read(&format!("{name}.json"))).unwrap();
        assert_has_the_fields(&old, &new, &name);
        assert_eq!(new["schema"], 1);
        for (key, value) in old["settings"].as_object().into_iter().flatten() {
            assert_eq!(&new["settings"][key], value, "{name}: {key}");
        }
        let columns = released.read(&format!("{name}.csv"));
        assert!(released.read("new.csv").starts_with(columns.trim_end()), "{name}");
    }
}

#[test]
fn its_results_open_whole_and_match_the_rows_of_new_ones() {
    let released = Results::from("0.1.0");
    for (name, words) in commands(&released).iter().filter(|it| !it.1.starts_with("compare")) {
        let old: Value = serde_json::from_str(&released.read(&format!("{name}.json"))).unwrap();
        let rows = old["rows"].as_array().unwrap();
        let same = released.run(&format!("compare {name}.json {name}.json --strict --json -"));
        let changes = same.succeeded().json()["changes"].as_array().unwrap().clone();
        let figures = |all: &[Value], key| Vec::from_iter(all.iter().map(|it| it[key].clone()));
        assert_eq!(figures(&changes, "old_gb_s"), figures(rows, "bandwidth_gb_s"), "{name}");
        let page = released.run(&format!("report {name}.json --html -")).succeeded().stdout;
        assert!(rows.iter().all(|row| page.contains(row["route"]["name"].as_str().unwrap())));

        // A survey's rows depend on the libraries that are installed.
        if words.starts_with("run") {
            released.run(&format!("{words} --json new.json")).succeeded();
            let both = released.run(&format!("compare {name}.json new.json --json -")).json();
            assert_eq!(both["changes"].as_array().unwrap().len(), rows.len(), "{both:#}");
        }
    }
}
