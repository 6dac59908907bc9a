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
    assert!(home.probe("import pwd", &[]).error("ImportError").contains("no users"));
    for (module, call, reason) in [
        ("ssl", "MemoryBIO()", "the host makes HTTPS connections"),
        ("ctypes", "CDLL('libc.so.6')", "native code"),
        ("bz2", "compress(b'')", "built without it"),
        ("lzma", "decompress(b'x')", "built without it"),
        ("mmap", "mmap(-1, 1)", "cannot map files"),
    ] {
        assert!(home.probe(&format!("import {module}\n{module}.{call}"), &[]).error("OSError").contains(reason));
    }
    assert!(
        home.probe("import socket; socket.socket()", &["network.fetch"]).error("CapabilityDenied").contains("urllib")
    );
}

#[test]
fn ctypes_declares_and_measures_types() {
    let found = Home::new().probe(
        r#"
        import ctypes, ctypes.util
        class Point(ctypes.Structure):
            _fields_ = [("next", ctypes.POINTER(ctypes.c_int))]
        return [ctypes.sizeof(ctypes.c_int16 * 3), ctypes.c_int8(200).value, ctypes.util.find_library("c")]
        "#,
        &[],
    );
    assert_eq!(found.value(), json!([6, -56, null]));
}

#[test]
fn the_archive_modules_know_which_formats_are_absent() {
    let home = Home::new();
    let found = home.probe(
        r#"
        import bz2, io, lzma, shutil, tarfile
        plain = io.BytesIO()
        with tarfile.open(fileobj=plain, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("a"))
        names = tarfile.open(fileobj=io.BytesIO(plain.getvalue())).getnames()
        return [names, [name for name, _ in shutil.get_archive_formats()]]
        "#,
        &[],
    );
    assert_eq!(found.value(), json!([["a"], ["gztar", "tar", "zip"]]));
    let zip = "import io, zipfile\nzipfile.ZipFile(io.BytesIO(), 'w', zipfile.ZIP_LZMA)";
    assert!(home.probe(zip, &[]).error("RuntimeError").contains("lzma"));
}

#[test]
fn a_tls_setting_that_the_host_does_not_follow_gives_a_warning() {
    let found = Home::new().probe(
        r#"
        import http.client, ssl, warnings
        def warned(context):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                http.client.HTTPSConnection("localhost", context=context)
            return [str(warning.message).partition(", so ")[2] for warning in caught]
        usual, lax, mutual = (ssl.create_default_context() for _ in range(3))
        usual.minimum_version = ssl.TLSVersion.TLSv1_2
        lax.check_hostname, lax.verify_mode = False, ssl.CERT_NONE
        mutual.load_cert_chain("client.pem")
        return [usual.check_hostname, warned(usual), warned(lax), warned(mutual)]
        "#,
        &[],
    );
    assert_eq!(
        found.value(),
        json!([true, [], ["verification cannot be turned off"], ["no client certificate is sent"]])
    );
}

#[test]
fn a_thread_pool_runs_its_work_at_once() {
    let found = Home::new().probe(
        r#"
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        seen = []
        with ThreadPoolExecutor(2, initializer=seen.append, initargs=["start"]) as pool:
            pool.submit(seen.append, "work")
            seen.append(type(pool.submit(int, "x").exception()).__name__)
            seen += pool.map(lambda n: pool.submit(abs, n).result(), [-1])
            seen.append(await asyncio.get_running_loop().run_in_executor(pool, abs, -2))
        return [*seen, await asyncio.to_thread(abs, -3)]
        "#,
        &[],
    );
    assert_eq!(found.value(), json!(["start", "work", "ValueError", 1, 2, 3]));
}

#[test]
fn pbkdf2_gives_the_values_of_rfc_6070() {
    let found = Home::new().probe(
        r#"
        from hashlib import pbkdf2_hmac
        return [
            pbkdf2_hmac("sha1", b"password", b"salt", 1).hex(),
            pbkdf2_hmac("sha1", b"passwordPASSWORDpassword", b"saltSALT" * 4 + b"salt", 4096, 25).hex(),
        ]
        "#,
        &[],
    );
    assert_eq!(
        found.value(),
        json!(["0c60c80f961f0e71f3a9b524af6012062fe037a6", "3d2eec4fe41c849b80c8d83662c0e44a8b291a964cf2f07038"])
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
