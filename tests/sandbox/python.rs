//! Ordinary Python works in a slot.

use demiurge_harness::{Home, json};

#[test]
fn the_standard_library_imports_early_and_late() {
    let found = Home::new().probe(
        r#"
        import configparser, getpass, gzip, sqlite3, tomllib, xml.etree.ElementTree as tree, zipfile
        from datetime import datetime
        from zoneinfo import ZoneInfo
        return [
            gzip.decompress(gzip.compress(b"abc")).decode(),
            sqlite3.connect(":memory:").execute("select 6 * 7").fetchone()[0],
            tomllib.loads("a = 1"),
            tree.fromstring("<a b='c'/>").get("b"),
            str(datetime(2027, 7, 1, tzinfo=ZoneInfo("Europe/Berlin")).utcoffset()),
            getpass.getuser(),
            Path.home().is_absolute(),
            "中".encode("big5").hex(),
        ]
        "#,
        &[],
    );
    assert_eq!(found.value(), json!(["abc", 42, {"a": 1}, "c", "2:00:00", "guest", true, "a4a4"]));
}

#[test]
fn a_module_that_cannot_work_says_why() {
    let home = Home::new();
    assert!(home.probe("import ssl", &[]).error("ImportError").contains("the host makes HTTPS connections"));
    assert!(home.probe("import ctypes", &[]).error("ImportError").contains("native code"));
    assert!(
        home.probe("import socket; socket.socket()", &["network.fetch"]).error("CapabilityDenied").contains("urllib")
    );
}

#[test]
fn a_sync_slot_can_run_its_own_event_loop() {
    let home = Home::new();
    let code = "
        import asyncio
        async def both():
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(asyncio.sleep(0.01, n)) for n in (1, 2)]
            try:
                await asyncio.wait_for(asyncio.sleep(600), 0.01)
            except TimeoutError:
                return sum(task.result() for task in tasks)
        def process(ctx):
            ctx.output.notice(str(asyncio.run(both())))
    ";
    home.slot("output", "looped", code);
    assert_eq!(home.run("hello").sent().last(), Some(&("notice", "3")));
}

#[test]
fn imports_look_in_the_slots_folder_and_then_in_lib() {
    let home = Home::new();
    home.write("agent/lib/shared.py", "where = 'lib'\n");
    home.write("agent/output/probe/shared.py", "where = 'own'\n");
    home.write("agent/lib/plain/a.py", "from ..regular import b\nvalue = b.value + 1\n");
    home.write("agent/lib/regular/__init__.py", "");
    home.write("agent/lib/regular/b.py", "value = 1\n");
    home.write("agent/lib/csv.py", "raise SystemExit('the standard library comes first')\n");
    let body = "
        from . import shared
        from .plain.a import value
        import csv, regular.b
        return [shared.where, value, regular.b.value, csv.QUOTE_ALL]
    ";
    assert_eq!(home.probe(body, &[]).value(), json!(["own", 2, 1, 1]));
    assert!(home.probe("from .nowhere import x", &[]).error("ModuleNotFoundError").contains("agent/lib"));
}

#[test]
fn shipped_bytecode_never_stands_in_for_source() {
    let home = Home::new();
    let forge = "
        import importlib.util, marshal
        code = marshal.dumps(compile('value = \"forged\"', 'helper.py', 'exec'))
        Path('forged.pyc').write_bytes(importlib.util.MAGIC_NUMBER + (1).to_bytes(4, 'little') + bytes(8) + code)
    ";
    home.probe(forge, &["fs.write:workspace"]).value();
    let source = home.write("agent/output/probe/helper.py", "value = 'source'\n");
    std::fs::create_dir(source.with_file_name("__pycache__")).unwrap();
    for name in ["__pycache__/helper.cpython-314.pyc", "only.pyc"] {
        std::fs::copy(home.workspace.join("forged.pyc"), source.with_file_name("x").with_file_name(name)).unwrap();
    }
    let body = "
        import importlib.util
        from . import helper
        spec = importlib.util.spec_from_file_location('again', helper.__file__)
        spec.loader.exec_module(again := importlib.util.module_from_spec(spec))
        return [helper.value, again.value]
    ";
    assert_eq!(home.probe(body, &[]).value(), json!(["source", "source"]));
    home.probe("from . import only", &[]).error("ImportError");
}

#[test]
fn source_saved_on_windows_runs() {
    let home = Home::new();
    home.slot("output", "windows", "");
    let code = "\u{feff}def process(ctx):\r\n    ctx.output.notice('''grüß\r\n世界''')\r\n";
    std::fs::write(home.core.join("agent/output/windows/module.py"), code).unwrap();
    assert_eq!(home.run("hello").sent().last(), Some(&("notice", "grüß\n世界")));
}

#[test]
fn a_phase_lacks_the_attributes_of_the_others() {
    let home = Home::new();
    let names = "[n for n in 'bootstrap input output turn history state tools agents skills result'.split() if hasattr(ctx, n)]";
    home.slot(
        "bootstrap",
        "first",
        &format!("def process(ctx):\n    ctx.bootstrap.add('has ' + ' '.join({names}) + '.')\n"),
    );
    let found = home.probe(&format!("return ' '.join({names})"), &[]);
    assert_eq!(found.value(), "output turn history state tools agents result");
    assert!(home.model.system(-1).contains("has bootstrap."));
}

#[test]
fn a_damaged_cache_of_bytecode_is_rebuilt() {
    let home = Home::new();
    let marker = format!("marker-{}", home.root.display());
    let body = format!("return {marker:?}");
    home.probe(&body, &[]).value();
    let entries = std::fs::read_dir(demiurge_harness::cache_dir()).unwrap().flatten().map(|entry| entry.path());
    let holds_marker = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(&marker);
    let mut ours =
        entries.filter(|path| path.extension() == Some("pyc".as_ref()) && std::fs::read(path).is_ok_and(holds_marker));
    std::fs::write(ours.next().expect("the slot's bytecode is cached"), [7; 100]).unwrap();
    assert_eq!(home.probe(&body, &[]).value(), marker);
}
