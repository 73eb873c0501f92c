"""`tokens`: the credentials that a server accepts."""

import click

from flexiq_redis.api.wire import Document
from flexiq_redis.cli.command import command, group
from flexiq_redis.cli.rendering.listing import jsonl_option, show_rows
from flexiq_redis.cli.rendering.output import Column, complain, note, print_table, say, word
from flexiq_redis.cli.session import Session
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.names import text_name
from flexiq_redis.model.tokens import Grant, Scope

tokens = group("tokens", "Mint and revoke a server's tokens.", "tokens create --name ci --scope produce")

_COLUMNS: dict[str, Column] = {
    "id": "id",
    "name": "name",
    "scopes": lambda token: " ".join(token["scopes"]),
    "status": lambda token: word(token["status"]),
    "created": "createdAt",
    "expires": "expiresAt",
}


def _print_token(answer: Document) -> None:
    print_table(_COLUMNS, [answer["token"]])


@command(
    "create",
    "export FLEXIQ_TOKEN=$(flexiq-redis tokens create --name ci --scope produce)",
    "tokens create --name mailer --scope 'consume:queue=emails-*' --expire-days 7",
    parent=tokens,
)
@click.option("--name", required=True, metavar="NAME", help="What the audit trail calls it.")
@click.option(
    "--scope",
    "scopes",
    required=True,
    multiple=True,
    metavar="GRANT",
    help=f"Repeatable: {', '.join(Scope)}. Narrow one as in produce:queue=emails-*,task=send.",
)
@click.option("--expire-days", type=click.IntRange(1, 365), default=90, show_default=True, metavar="DAYS")
def create(session: Session, name: str, scopes: tuple[str, ...], expire_days: int) -> None:
    """Mint a token, and print its secret.

    The first is minted with the Redis URL. Through a server, a token mints nothing wider or longer-lived than itself.
    """
    name, grants = text_name(name, "token name"), [str(Grant.parse(scope)) for scope in scopes]
    try:
        answer = session.call("tokens.create", name=name, scopes=grants, expire_days=expire_days)
    except InvalidRequest as error:  # the request is well formed, so this is no usage error
        complain(error)
        raise click.exceptions.Exit(1) from None
    note(
        f"Minted '{name}' (id {answer['token']['id']}). "
        "This is the only time the token is shown; only its hash is kept."
    )
    session.show(answer, lambda minted: say(minted["secret"]))


@command("list", "tokens list", parent=tokens)
@jsonl_option()
def list_tokens(session: Session, jsonl: bool) -> None:
    """List tokens, revoked and expired ones too."""
    show_rows(session, session.call("tokens.list"), "tokens", _COLUMNS, jsonl)


@command("show", "tokens show TOKEN_ID", parent=tokens)
@click.argument("token_id")
def show(session: Session, token_id: str) -> None:
    """Show one token."""
    session.show(session.call("tokens.show", id=token_id), _print_token)


@command("revoke", "tokens revoke TOKEN_ID", parent=tokens)
@click.argument("token_id")
def revoke(session: Session, token_id: str) -> None:
    """Revoke a token and end its streams.

    The tokens that it minted stay. Revoking twice is not an error.
    """
    session.show(session.call("tokens.revoke", id=token_id), _print_token)
