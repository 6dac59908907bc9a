from datetime import UTC, datetime

from demiurge.sdk import BootstrapContext


def process(ctx: BootstrapContext) -> None:
    ctx.bootstrap.add(
        f"This session began on {datetime.now(UTC):%Y-%m-%d} (UTC). "
        f"Its workspace is `{ctx.bootstrap.workspace}`, and relative paths start there."
    )
