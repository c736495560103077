"""The limits that the manual states, and the checks that hold text to them."""

from tenfour.errors import Invalid

MESSAGE_BYTES = 1 << 20
ATTACHMENTS = 100  # Of one message, as is this.
ATTACHMENT_BYTES = 256 << 20
ATTACHMENT_NAME_BYTES = 200
ATTACHMENT_PART_BYTES = 512 << 10  # Of a file, in one call to a server or one reply to another machine.
CALL_BYTES = 8 * MESSAGE_BYTES  # JSON may spell one byte of a message as six.
BATCH_CALLS = 100
REPLY_MESSAGES = 100  # In one reply over a network, as are these.
REPLY_EVENTS = 1_000
UNREAD = 100_000
MEMBERS = 1_024
HANDOVER_CHARACTERS = 8_000
BACKLOG_POSTS = 20
LABEL_CHARACTERS = 200
CAPABILITIES = 32
PATHS = 1_000
OPEN_TASKS = 10_000  # On one project's board.
TASK_DEPENDENCIES = 1_000
TASK_SILENCE = 4 * 3_600  # After this, an owner with no process to watch counts as gone.
COPY_BYTES = 16 << 20  # Of one file that is copied before a peer's command.
COPY_TOTAL_BYTES = 1 << 30  # Of the files that are watched in one checkout.
COPY_SECONDS = 5  # For first copies, at one tool call. The rest follow at the next.
IGNORED_BYTES = 256 << 10  # Of an ignored file that is watched because a script wrote it.
IGNORED_OF_A_KIND = 20  # With more ignored files of one ending, they count as a build's output.
SEARCHED_FILES = 20_000  # For scripts' edits, in a folder that is not a git checkout.
PROTECTED_AFTER_EXIT = 3_600
BRIEF_CHARACTERS = 40_000  # Each worker of a crew is given it whole.
SHELL_RESERVATION = 3_600
SCHEMA_CHARACTERS = 4_000  # It is shown whole to whoever answers, so it must fit in a hand-over.
FLOW_BYTES = 1 << 20
STEPS = 10_000
NESTING = 64
OUTPUT_BYTES = 16 << 20
EXPORT_BYTES = 256 << 20
LONGEST_DURATION = 3650 * 86_400
ACTIVITY_ENTRIES = 10_000
ACTIVITY_CHARACTERS = 2_000
ACTIVE_SECONDS = 300  # How long a shell agent counts as active after its last command.
NOTES = 1_000  # In one project.
NOTE_BYTES = 64 << 10
NOTE_VERSIONS = 20
LISTED_ITEMS = 5  # In a message that lists agents or files.


def validate_body(text: str) -> str:
    if not text or text.isspace():
        raise Invalid("The message is empty. Give it some text.")
    if len(text) > MESSAGE_BYTES or len(text.encode()) > MESSAGE_BYTES:
        raise body_too_large()
    return text


def truncate_body(text: str) -> str:
    """Return as much of the text as a message holds, for text that must be sent whatever its length."""
    return text.encode(errors="replace")[:MESSAGE_BYTES].decode(errors="ignore")


def body_too_large() -> Invalid:
    return Invalid(
        "The message is over the limit of 1 MiB. Save the text in a file, and attach that (--attach)."
    )


def validate_attachments(*, count: int, size: int) -> None:
    if count > ATTACHMENTS:
        raise Invalid(f"That is over the limit of {ATTACHMENTS} files in one message. Attach an archive.")
    if size > ATTACHMENT_BYTES:
        raise Invalid(
            f"The files are over the limit of {ATTACHMENT_BYTES >> 20} MiB in one message. "
            "Compress them, or split them among several messages."
        )


def validate_label(text: str, what: str) -> str:
    """Return a role, a key or the like as one line. Raise Invalid if it is too long."""
    if len(text) > LABEL_CHARACTERS:
        raise Invalid(f"The {what} is over the limit of {LABEL_CHARACTERS} characters. Shorten it.")
    return " ".join(text.split())


def counted(count: int, noun: str) -> str:
    """Write a number with a noun in the singular or the plural."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridge(items: list[str], separator: str = "\n", *, total: int | None = None) -> str:
    """Join the first few items, and count the rest. Give `total` if `items` has already been cut."""
    shown = items[:LISTED_ITEMS]
    if more := (total or len(items)) - len(shown):
        shown.append(f"and {more} more")
    return separator.join(shown)
