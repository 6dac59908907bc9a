//! The built-in `recall`.

use demiurge_harness::*;

use crate::publishing::*;

fn with_recall(options: &[&str]) -> (Home, Server) {
    let home = Home::new();
    let embedder = home.embedder(256);
    home.write(home.workspace.join("pets/cat.md"), "# Milo\n\nThe cat eats at six.\n");
    home.write(home.workspace.join("bills.txt"), "Rent is due on the first.\n");
    home.install("recall", options);
    (home, embedder)
}

fn search(home: &Home, query: &str) -> String {
    home.model.call("recall", json!({"query": query, "limit": 1}));
    home.run("Look it up.");
    home.model.tool_result()
}

/// The passages that were embedded since the last look. A query is sent with one other text, and first.
fn indexed(embedder: &Server) -> Vec<Value> {
    let requests = embedder.take_requests();
    requests[1..].iter().flat_map(|request| request.json()["input"].as_array().unwrap().clone()).collect()
}

#[test]
fn it_finds_a_passage_and_embeds_only_what_has_changed() {
    let (home, embedder) = with_recall(&[]);
    assert_eq!(search(&home, "when cat eats"), "[pets/cat.md:1]\n# Milo\n\nThe cat eats at six.");
    assert_eq!(indexed(&embedder).len(), 2);
    assert_says(&search(&home, "rent due"), &["[bills.txt:1]"]);
    assert_eq!(indexed(&embedder).len(), 0);

    let manual = |last: &str| format!("# Boiler\n{}\n# Fuses\n{last}\n", "Bleed the radiators yearly. ".repeat(10));
    home.write(home.workspace.join("pets/house.md"), &manual("Under the stairs."));
    assert_says(&search(&home, "fuses stairs"), &["[pets/house.md:3]"]);
    assert_eq!(indexed(&embedder).len(), 2);
    home.write(home.workspace.join("pets/house.md"), &manual("Behind the garage door."));
    assert_says(&search(&home, "fuses"), &["garage"]);
    assert_eq!(indexed(&embedder), ["house\n# Fuses\nBehind the garage door."]);

    std::fs::remove_file(home.workspace.join("bills.txt")).unwrap();
    assert!(!search(&home, "rent due").contains("Rent"));
}

#[test]
fn it_finds_one_passage_among_many_more_than_it_scores_exactly() {
    let (home, _embedder) = with_recall(&[]);
    for file in 0..10 {
        let section = |n: usize| format!("# Part\n{}\n", format!("common filler a{n} b{n} c{n} ").repeat(8));
        home.write(
            home.workspace.join(format!("{file}.md")),
            &(0..100).map(|n| section(100 * file + n)).collect::<String>(),
        );
    }
    for (query, place) in [("a7 b7", "[0.md:15]"), ("common c999", "[9.md:199]"), ("b500", "[5.md:1]")] {
        assert_says(&search(&home, query), &[place]);
    }
}

#[test]
fn another_model_another_workspace_and_a_damaged_index_each_start_afresh() {
    let (home, _embedder) = with_recall(&[]);
    search(&home, "cat");
    let other = home.embedder(64);
    assert_says(&search(&home, "cat eats"), &["cat.md"]);
    assert_eq!(indexed(&other).len(), 2);

    let data = home.path.join("runtime/data");
    let index = tree(&data).into_keys().find(|name| name.ends_with(".sqlite")).unwrap();
    home.write(data.join(index), &"not a database ".repeat(100));
    assert_says(&search(&home, "cat eats"), &["cat.md", "was damaged"]);

    home.model.call("recall", json!({"query": "cat eats"}));
    home.run_with("Look it up.", &["--workspace", home.root.join("user").to_str().unwrap()]);
    assert_eq!(home.model.tool_result(), "The index holds no passages.");
}

#[test]
fn indexing_that_the_budget_stops_says_so_and_goes_on_later() {
    let (home, _embedder) = with_recall(&[]);
    home.config(|config| config["limits"] = json!({"package_budgets": {"recall": 25}}));
    assert_says(&search(&home, "cat eats"), &["not indexed yet: 2", "limits.package_budgets.recall"]);
    home.config(|config| config["limits"] = json!({}));
    assert_says(&search(&home, "cat eats"), &["[pets/cat.md:1]"]);
}

#[test]
fn a_passage_that_the_model_finds_too_long_is_embedded_by_its_start() {
    let (home, _) = with_recall(&[]);
    let _embedder = home.embedder_with(|request| {
        let is_long = request.json()["input"].as_array().unwrap().iter().any(|text| text.as_str().unwrap().len() > 400);
        if is_long { Reply::new(500, "input is too large to process") } else { embeddings(request, 256) }
    });
    home.write(home.workspace.join("table.md"), &format!("tide heights {}", "高".repeat(300)));
    assert_says(&search(&home, "tide heights"), &["[table.md:1]"]);
}

#[test]
fn it_can_add_passages_to_every_message_from_one_folder_with_their_marks() {
    let (home, _embedder) = with_recall(&["--option", "automatic=true", "--option", "folder=pets"]);
    let turn = home.run("The cat eats when? Is rent due?");
    let sent = home.model.dialogue(-1).concat();
    assert!(sent.contains("[pets/cat.md:1]") && !sent.contains("on the first"), "{sent}\n{}", turn.printed);
    assert_says(&home.ok(&["trace", "--json"]), &["untrusted", "private"]);
    home.run_with("Thanks", &["--session", &turn.session_id]);
    assert!(!home.model.dialogue(-1).concat().contains("at six"));
}

#[test]
fn its_cases_pass() {
    with_recall(&["--option", "automatic=true"]).0.ok(&["slot", "test"]);
}

/// `llama-server -m all-MiniLM-L6-v2.gguf --embeddings`, then
/// `DEMIURGE_EMBEDDINGS=http://127.0.0.1:8080/v1 cargo test --test packages recall -- --ignored`
#[test]
#[ignore = "needs a server with a real embedding model"]
fn a_real_model_finds_a_passage_that_shares_no_word_with_the_query() {
    let (home, _) = with_recall(&[]);
    let url = std::env::var("DEMIURGE_EMBEDDINGS").expect("DEMIURGE_EMBEDDINGS is not set");
    home.config(|config| config["providers"]["custom"]["embedder"]["base_url"] = json!(url));
    home.write(home.workspace.join("car.md"), "Tyres were changed in March, brake pads in June.\n");
    for (query, file) in
        [("kitten feeding time", "cat.md"), ("paying my landlord", "bills.txt"), ("vehicle repairs", "car.md")]
    {
        assert_says(&search(&home, query), &[file]);
    }
}
