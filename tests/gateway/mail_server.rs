//! As much of IMAP (RFC 3501) and SMTP (RFC 5321) as one mailbox needs.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Mail {
    /// Each mail, whose UID is its place counted from 1, and whether it has been seen.
    pub mailbox: Vec<(String, bool)>,
    /// The envelope's recipients and the data of each mail that was sent.
    pub sent: Vec<(Vec<String>, String)>,
    /// An IMAP command, and the line that answers it in place of the usual ones. `TAG` stands for its tag.
    pub answer: Option<(&'static str, &'static str)>,
}

pub struct MailServer {
    pub imap: u16,
    pub smtp: u16,
    pub mail: Arc<Mutex<Mail>>,
}

impl MailServer {
    pub fn start() -> Self {
        let mail = Arc::<Mutex<Mail>>::default();
        let listen = |serve: fn(&TcpStream, &Mutex<Mail>) -> std::io::Result<()>| {
            let (listener, mail) = (TcpListener::bind("127.0.0.1:0").unwrap(), mail.clone());
            let port = listener.local_addr().unwrap().port();
            std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(&stream, &mail)));
            port
        };
        Self { imap: listen(imap), smtp: listen(smtp), mail }
    }
}

fn imap(mut stream: &TcpStream, mail: &Mutex<Mail>) -> std::io::Result<()> {
    stream.write_all(b"* OK ready\r\n")?;
    let mut is_identified = false;
    for line in BufReader::new(stream).lines() {
        let (line, mut mail) = (line?, mail.lock().unwrap());
        let words: Vec<_> = line.split(' ').collect();
        is_identified |= words[1] == "ID";
        // As NetEase's servers do.
        let refusal = (!is_identified).then_some(("SELECT", "TAG NO Unsafe Login"));
        if let Some((_, answer)) = mail.answer.into_iter().chain(refusal).find(|(command, _)| line.contains(command)) {
            stream.write_all(format!("{}\r\n", answer.replace("TAG", words[0])).as_bytes())?;
            continue;
        }
        let mailbox = &mut mail.mailbox;
        let untagged = match words[1..] {
            ["CAPABILITY"] => "* CAPABILITY IMAP4rev1 ID\r\n".to_owned(),
            ["SELECT", _] => "* OK [UIDVALIDITY 1] valid\r\n".to_owned(),
            ["UID", "SEARCH", ..] => {
                let unseen = mailbox.iter().zip(1..).filter(|((_, seen), _)| !seen);
                unseen.fold("* SEARCH".to_owned(), |found, (_, uid)| format!("{found} {uid}")) + "\r\n"
            }
            ["UID", "FETCH", uid, ..] => {
                let whole = &mailbox[uid.parse::<usize>().unwrap() - 1].0;
                let (section, length) = if line.contains("[HEADER]") {
                    ("HEADER", whole.find("\r\n\r\n").unwrap() + 4)
                } else {
                    ("", whole.len())
                };
                let (size, text) = (whole.len(), &whole[..length]);
                format!("* {uid} FETCH (UID {uid} RFC822.SIZE {size} BODY[{section}] {{{length}}}\r\n{text})\r\n")
            }
            ["UID", "STORE", uid, ..] => {
                mailbox[uid.parse::<usize>().unwrap() - 1].1 = true;
                String::new()
            }
            _ => String::new(),
        };
        stream.write_all(format!("{untagged}{} OK done\r\n", words[0]).as_bytes())?;
    }
    Ok(())
}

fn smtp(mut stream: &TcpStream, mail: &Mutex<Mail>) -> std::io::Result<()> {
    stream.write_all(b"220 ready\r\n")?;
    let (mut lines, mut recipients) = (BufReader::new(stream).lines().map_while(Result::ok), Vec::new());
    while let Some(line) = lines.next() {
        let answer = match &line[..4] {
            "EHLO" => "250-hello\r\n250 AUTH PLAIN",
            "AUTH" => "235 welcome",
            "QUIT" => "221 bye",
            "RCPT" => {
                recipients.push(line.split(['<', '>']).nth(1).unwrap().to_owned());
                "250 ok"
            }
            "DATA" => {
                stream.write_all(b"354 go on\r\n")?;
                let data: Vec<_> = lines.by_ref().take_while(|line| line != ".").collect();
                mail.lock().unwrap().sent.push((std::mem::take(&mut recipients), data.join("\n")));
                "250 taken"
            }
            _ => "250 ok",
        };
        stream.write_all(format!("{answer}\r\n").as_bytes())?;
    }
    Ok(())
}
