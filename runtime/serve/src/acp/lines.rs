//! Standard input and output as lines of bounded length.

use std::io;

use agent_client_protocol::Lines;
use futures::{Sink, Stream, sink, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

/// Room for a prompt with several pictures, in base64.
const LONGEST_LINE: u64 = 64 << 20;

pub(super) fn standard_streams()
-> Lines<impl Sink<String, Error = io::Error> + Send + 'static, impl Stream<Item = io::Result<String>> + Send + 'static>
{
    let (input, output) = rmcp::transport::stdio_pipes();
    let outgoing = sink::unfold(output, |mut output, line: String| async move {
        output.write_all((line + "\n").as_bytes()).await?;
        output.flush().await.map(|()| output)
    });
    let incoming = stream::try_unfold(BufReader::new(input), |mut input| async move {
        next_line(&mut input).await.map(|line| line.map(|line| (line, input)))
    });
    Lines::new(outgoing, incoming)
}

/// A line that cannot be read gives way to words that say why. They are no JSON, so the editor gets a parse error that
/// quotes them, and the connection goes on.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<String>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        line.clear();
        let read = (&mut *input).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        if read as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
            is_too_long = true;
        } else if is_too_long {
            return Ok(Some(format!("a message is limited to {} MiB", LONGEST_LINE >> 20)));
        } else if read == 0 {
            return Ok(None);
        } else if !line.trim_ascii().is_empty() {
            let text = str::from_utf8(&line).unwrap_or("a message must be UTF-8");
            return Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()));
        }
    }
}
