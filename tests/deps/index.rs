//! A package index on loopback, which serves wheels that the test makes.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use demiurge_harness::{Home, Reply, Running, Server, Value, json, repository};

pub struct Index {
    pub server: Server,
    /// The entries of the simple API's JSON form.
    pub files: Arc<Mutex<Vec<Value>>>,
}

impl Index {
    /// Serves JSON under `/simple` and HTML under `/html`, and becomes the home's index.
    pub fn of(home: &mut Home) -> Self {
        let (files, folder) = (Arc::<Mutex<Vec<Value>>>::default(), home.root.clone());
        let listed = files.clone();
        let server = Server::new(move |request| {
            let (form, name) = request.path.trim_matches('/').split_once('/').unwrap();
            let listed = listed.lock().unwrap();
            let of_project =
                |file: &&Value| file["filename"].as_str().unwrap().starts_with(&format!("{}-", name.replace('-', "_")));
            let files: Vec<_> = listed.iter().filter(of_project).collect();
            let link = |file: &&Value| {
                let [url, hash, python] = [&file["url"], &file["hashes"]["sha256"], &file["requires-python"]]
                    .map(|text| text.as_str().unwrap_or(""));
                let yanked = if file["yanked"] == true { " data-yanked" } else { "" };
                format!(
                    "<a href=\"{url}#sha256={hash}\" data-requires-python=\"{}\"{yanked}>x</a>",
                    python.replace('>', "&gt;")
                )
            };
            match form {
                "files" => Reply::ok(std::fs::read(folder.join(name)).unwrap()),
                _ if files.is_empty() => Reply::new(404, ""),
                "html" => Reply::ok(files.iter().map(link).collect::<String>()).header("content-type", "text/html"),
                _ => Reply::json(json!({"files": files})),
            }
        });
        home.env("PIP_INDEX_URL", format!("{}/simple", server.url));
        Self { server, files }
    }

    /// A pure wheel whose one module has its `VERSION`.
    pub fn publish(&self, home: &Home, release: &str, requires: &[&str]) -> &Self {
        self.publish_files(home, &format!("{release}-py3-none-any.whl"), requires, json!({}))
    }

    pub fn publish_files(&self, home: &Home, file: &str, requires: &[&str], files: Value) -> &Self {
        let sha256 = wheel(home, file, requires, files).1;
        self.files
            .lock()
            .unwrap()
            .push(json!({"filename": file, "url": format!("../../files/{file}"), "hashes": {"sha256": sha256}}));
        self
    }

    /// Changes a field of the last entry.
    pub fn with(&self, field: &str, value: Value) -> &Self {
        self.files.lock().unwrap().last_mut().unwrap()[field] = value;
        self
    }
}

/// Its path and its hash.
pub fn wheel(home: &Home, file: &str, requires: &[&str], mut files: Value) -> (PathBuf, String) {
    let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { panic!("{file}") };
    let requires: String = requires.iter().map(|requirement| format!("Requires-Dist: {requirement}\n")).collect();
    files[format!("{name}-{version}.dist-info/METADATA")] =
        format!("Name: {name}\nProvides-Extra: more\n{requires}").into();
    files
        .as_object_mut()
        .unwrap()
        .entry(format!("{name}/__init__.py"))
        .or_insert(format!("VERSION = '{version}'").into());
    let path = home.root.join(file);
    let mut writer = home.program("python3");
    writer.arg(repository("fixtures/wheel.py")).arg(&path).arg(files.to_string());
    (path, Running::start(&mut writer).finish().printed().trim().to_owned())
}
