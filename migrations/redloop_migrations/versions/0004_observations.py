"""The observation as the unit, and gates that belong to a server

No blob is touched: an observation points into the array of its round's query.
"""

import io
import ipaddress
import json
import math
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Row = dict[str, Any]

_NPY_HEADER_BYTES = 128
_WORD = sa.String(20)
_NEW_COLUMNS: dict[str, dict[str, tuple[Any, str | None]]] = {
    "targets": {"edits": (sa.Integer, "0")},
    "calls": {
        "owner": (_WORD, "'check'"),
        "heard": (sa.Boolean, "true"),
        "late": (sa.Boolean, "false"),
        "campaign_name": (sa.Text, None),
        "first_observation": (sa.Integer, None),
        "pictures": (sa.Integer, "0"),
        "sequence": (sa.BigInteger, None),
        "spacing": (sa.Double, "0"),
        "wait": (sa.Double, "0"),
    },
    "campaigns": {
        "announced": (_WORD, None),
        "sealed_webhook": (sa.Text, None),
        "earlier_radii": (sa.JSON(none_as_null=True), None),
        "most_rounds": (sa.Integer, None),
        "budget": (sa.Integer, None),
        "answered_at": (sa.Double, None),
        "space": (sa.Text, None),
        "steadiness": (sa.Text, "'{}'"),
        "distances": (sa.Double, "0"),
        "submitting": (sa.Boolean, "false"),
        "submission_problem": (sa.Text, None),
        "remote_score": (sa.Double, None),
        **dict.fromkeys(["methods", "surrogates"], (sa.JSON, "'[]'")),
        **dict.fromkeys(["rounds_spent", "asked", "answered", "observations", "revision"], (sa.Integer, "0")),
        **dict.fromkeys(["clean_answers", "right", "substitutes", "at_goal", "unconfirmed"], (sa.Integer, "0")),
        **dict.fromkeys(["failed_submissions", "submission_round"], (sa.Integer, "0")),
    },
    "images": {
        "shape": (sa.JSON, "'[]'"),
        "start": (sa.JSON(none_as_null=True), None),
        "revision": (sa.Integer, "0"),
        "standing": (sa.Text, "'{}'"),
        "overridden_by": (sa.Text, None),
        "best_observation": (sa.Integer, None),
        "unconfirmed_norm": (sa.Double, None),
        **dict.fromkeys(
            ["started", "right", "already_wrong", "at_goal", "fooled", "substitute"], (sa.Boolean, "false")
        ),
    },
    "rounds": {
        "asked": (sa.Integer, None),
        **dict.fromkeys(["intents", "unsent"], (sa.JSON, "'[]'")),
        **dict.fromkeys(["out", "spent", "answered"], (sa.Integer, "0")),
    },
}
_OLD_COLUMNS = {
    "campaigns": ["rounds", "output", "classes", "score"],
    "images": ["best_slot"],
    "rounds": ["candidates_blob", "plan", "logits", "verdicts"],
    "image_rounds": ["l2", "margin", "prediction", "fooled", "logits"],
}


def upgrade() -> None:
    _create_tables()
    for table, columns in _NEW_COLUMNS.items():
        for name, (kind, default) in columns.items():
            op.add_column(
                table, sa.Column(name, kind, nullable=default is None, server_default=default and sa.text(default))
            )
    with op.batch_alter_table("calls", table_kwargs={"sqlite_autoincrement": True}) as calls:
        calls.drop_constraint("fk_calls_campaign_id", type_="foreignkey")
        calls.drop_constraint("fk_calls_target_id", type_="foreignkey")
        calls.drop_index("ix_calls_outcome")
        calls.drop_index("ix_calls_campaign_id_action")
    for indexed in (["campaign_id", "action", "id"], ["account", "action", "sequence"], ["heard", "campaign_id"]):
        _index("calls", *indexed)
    _index("images", "campaign_id", "revision")

    database = _Database()
    _gates_by_server(database)
    for campaign in database.rows("campaigns"):
        _Campaign(database, campaign).convert()

    for table, names in _OLD_COLUMNS.items():
        for name in names:
            op.drop_column(table, name)
    op.alter_column("campaigns", "most_rounds", new_column_name="rounds")
    op.alter_column("images", "l2", new_column_name="norm")
    op.alter_column("image_rounds", "best_l2", new_column_name="best_norm")


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _index(table: str, *columns: str) -> None:
    op.create_index(op.f(f"ix_{table}_{'_'.join(columns)}"), table, list(columns))


def _create_tables() -> None:
    op.create_table(
        "observations",
        *_required(campaign_id=sa.Integer, id=sa.Integer, position=sa.Integer, round=sa.Integer, purpose=_WORD),
        *_required(wire_id=sa.BigInteger, norm=sa.Double, substitute=sa.Boolean),
        *_required(encoding=sa.Text, start=sa.BigInteger, stop=sa.BigInteger),
        *_optional(origin=sa.Integer, blob=sa.Text, arrival=sa.Integer, call_id=sa.Integer),
        *_optional(logits=sa.LargeBinary, margin=sa.Double, prediction=sa.Integer, fooled=sa.Boolean),
        sa.PrimaryKeyConstraint("campaign_id", "id", name=op.f("pk_observations")),
        sa.ForeignKeyConstraint(
            ["campaign_id"], ["campaigns.id"], op.f("fk_observations_campaign_id"), ondelete="CASCADE"
        ),
    )
    _index("observations", "campaign_id", "arrival")
    _index("observations", "campaign_id", "position", "round")
    op.create_table(
        "events",
        *_required(id=sa.Integer, at=sa.Double, by=sa.Text, text=sa.Text),
        *_optional(campaign_id=sa.Integer, target_id=sa.Integer, job_id=sa.Integer),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
    )
    _index("events", "campaign_id")
    op.create_table(
        "server_names",
        *_required(name=sa.Text, account=sa.Text),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_server_names")),
    )


class _Database:
    """The tables as they are at this step."""

    def __init__(self) -> None:
        self._connection, self._metadata = op.get_bind(), sa.MetaData()
        self._metadata.reflect(self._connection)

    def rows(self, table: str, **where: Any) -> list[Row]:
        own = self._metadata.tables[table]
        return [
            dict(row)
            for row in self._connection.execute(own.select().filter_by(**where).order_by(*own.primary_key)).mappings()
        ]

    def insert(self, table: str, rows: list[Row]) -> None:
        if rows:
            self._connection.execute(self._metadata.tables[table].insert(), rows)

    def update(self, table: str, where: Row, **values: Any) -> None:
        self._connection.execute(self._metadata.tables[table].update().filter_by(**where).values(values))

    def delete(self, table: str, **where: Any) -> None:
        self._connection.execute(self._metadata.tables[table].delete().filter_by(**where))


def _server(url: str) -> str:
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    with suppress(ValueError):
        host = "localhost" if ipaddress.ip_address(host).is_loopback else host
    return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def _gates_by_server(database: _Database) -> None:
    """The gates of a server's keys become one, with the longest of their waits."""
    accounts, sent, out = dict[str, str](), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for target in database.rows("targets"):
        accounts[target["account"]] = _server(target["spec"]["url"])
        database.update("targets", {"id": target["id"]}, account=accounts[target["account"]])
    for call in database.rows("calls"):
        gate = accounts.setdefault(call["account"], _server(call["url"])), call["action"]
        left, is_out = call["outcome"] != "unreachable", call["outcome"] == "sending"
        if call["action"] == "submit":
            owner = "table" if call["round"] is None else "submission"
        else:
            owner = "round" if call["round"] is not None else "check" if call["campaign_id"] is None else "sweep"
        sequence = sent[gate] if left else None
        database.update("calls", {"id": call["id"]}, account=gate[0], sequence=sequence, owner=owner, heard=not is_out)
        sent[gate], out[gate] = sent[gate] + left, out[gate] + is_out

    old = defaultdict(list)
    for each in database.rows("gates"):
        if each["account"] in accounts:
            old[accounts[each["account"]], each["action"]].append(each)
    op.drop_table("gates")
    gates = op.create_table(
        "gates",
        *_required(account=sa.Text, action=_WORD, sent=sa.BigInteger, out=sa.Integer, failures=sa.Integer),
        *_required(counted_from=sa.Double, own_wait_ends=sa.Double, asked_wait_ends=sa.Double, next_slot=sa.Double),
        *_required(slowdown=sa.Double),
        *_optional(throttled=sa.BigInteger),
        sa.PrimaryKeyConstraint("account", "action", name=op.f("pk_gates")),
    )
    merged = [
        {"account": gate[0], "action": gate[1], "sent": sent[gate], "out": out[gate], "failures": 0}
        | {
            "asked_wait_ends": 0,
            "next_slot": 0,
            "slowdown": 1,
            "counted_from": max(each["counted_from"] for each in own),
        }
        | {"own_wait_ends": max(each["opens_at"] for each in own)}
        for gate, own in old.items()
    ]
    op.bulk_insert(gates, merged)
    database.insert("server_names", [{"name": name, "account": name} for name in set(accounts.values())])


class _Campaign:
    def __init__(self, database: _Database, campaign: Row) -> None:
        self._database, self._campaign, self._own = database, campaign, {"campaign_id": campaign["id"]}
        (dataset,) = database.rows("datasets", id=campaign["dataset_id"])
        self._shape, self._images = dataset["shape"], database.rows("images", **self._own)
        self._calls = database.rows("calls", **self._own)
        self._answers: dict[int, list[Row]] = defaultdict(list)
        self._firsts: dict[int, int] = {}
        self._asked = self._answered = 0
        self._highest_logit = -math.inf

    def convert(self) -> None:
        campaign, database = self._campaign, self._database
        for each in database.rows("rounds", **self._own):
            if each["state"] in ("crafting", "ready"):  # it has cost nothing, and is crafted again
                database.delete("jobs", round_id=each["id"])
                database.delete("rounds", id=each["id"])
                campaign["newest_round"] -= 1
            else:
                self._convert_round(each)
        images = [self._convert_image(image) for image in self._images]
        database.update("calls", self._own, campaign_name=campaign["name"])

        submissions = [call for call in self._calls if call["action"] == "submit"]
        delivered = [call["remote_score"] for call in submissions if call["outcome"] == "answered"]
        answered = [
            call["finished_at"] for call in self._calls if call["owner"] == "round" and call["outcome"] == "answered"
        ]
        labels_only, strategy = campaign["output"] == "labels", campaign["options"]["strategy"]
        # The target was taken to be steady. If the campaign goes on, each example is first sent again.
        steadiness = {"labels_only": labels_only, "checks": 1, "example_checks": 6, "recheck_before": self._asked}
        database.update(
            "campaigns",
            {"id": campaign["id"]},
            **{name: sum(image[name] for image in images) for name in ("right", "fooled", "already_wrong")},
            announced=campaign["state"],
            methods=["label search" if labels_only and strategy == "learned" else strategy],
            surrogates=[database.rows("surrogates", id=each)[0]["name"] for each in campaign["surrogate_ids"]],
            most_rounds=campaign["rounds"],
            newest_round=campaign["newest_round"],
            rounds_spent=campaign["queries"],
            asked=self._asked,
            observations=self._asked,
            answered=self._answered,
            answered_at=max(answered, default=None),
            space=self._space(),
            steadiness=json.dumps(steadiness if self._answered else {}),
            clean_answers=len(self._answers),
            distances=math.fsum(1 if image["distance"] is None else image["distance"] for image in self._images),
            submitting=any(call["outcome"] == "sending" for call in submissions),
            remote_score=delivered[-1] if delivered else None,
        )

    def _convert_round(self, spent: Row) -> None:
        plan, first = spent["plan"], self._firsts.setdefault(spent["number"], self._asked)
        positions, size = plan["positions"], 4 * math.prod(self._shape)
        own = (call for call in self._calls[::-1] if call["owner"] == "round" and call["round"] == spent["number"])
        call_id = next(own)["id"]
        logits = None if spent["logits"] is None else np.load(io.BytesIO(spent["logits"]))
        unused, seen, rows = iter(sorted(set(range(len(self._images))) - set(positions))), set(), []
        for slot, position in enumerate(positions):
            start, norm = _NPY_HEADER_BYTES + slot * size, plan["l2"][slot]
            row = self._own | dict.fromkeys(["arrival", "call_id", "logits", "margin", "prediction", "fooled"])
            row |= {
                "id": first + slot,
                "position": position,
                "round": spent["number"],
                "norm": norm,
                "substitute": False,
            }
            row |= {"encoding": "float32", "blob": spent["candidates_blob"], "start": start, "stop": start + size}
            row["purpose"] = "candidate" if position in self._answers else "clean"
            row["wire_id"] = self._images[next(unused) if position in seen else position]["image_id"]
            seen.add(position)
            if logits is not None and spent["verdicts"][slot] is not None:
                row |= self._graded(self._images[position], logits[slot])
                row |= {"arrival": self._answered, "call_id": call_id, "fooled": spent["verdicts"][slot]}
                self._answers[position].append(
                    row | {"tolerance": 2e-3 * float(np.nanmax(np.abs(logits[slot]))), "logits": None}
                )
                self._answered += 1
            rows.append(row)
        self._asked += len(rows)
        self._database.insert("observations", rows)
        self._database.update("calls", {"id": call_id}, first_observation=first, pictures=len(rows))

        is_out = spent["state"] == "sending"
        planned = enumerate(zip(plan["phases"], plan["epsilons"], plan["kappas"], strict=True)) if is_out else []
        self._database.update(
            "rounds",
            {"id": spent["id"]},
            intents=[[position, phase == "locked", *tried] for position, (phase, *tried) in planned],
            strategy_blob=None,  # a strategy starts again from the replies
            asked=None if is_out else self._asked,
            out=int(is_out),
            spent=1,
            answered=int(logits is not None),
        )

    def _graded(self, image: Row, logits: np.ndarray) -> Row:
        self._highest_logit = max(self._highest_logit, float(np.nanmax(logits)))
        watched = image["label"] if image["goal"] is None else image["goal"]
        unreported = 0 if self._campaign["output"] == "labels" else np.nanmin(logits) - 0.1
        known = np.nan_to_num(
            np.pad(logits, (0, max(watched + 1 - len(logits), 0)), constant_values=np.nan), nan=unreported
        )
        lead = float(np.delete(known, watched).max()) - float(known[watched])
        margin = lead if image["goal"] is None else -lead
        return {"logits": logits.astype("<f4").tobytes(), "margin": margin, "prediction": int(known.argmax())}

    def _convert_image(self, image: Row) -> Row:
        def evidence(row: Row) -> Row:
            first = {name: row[name] for name in ("margin", "prediction", "tolerance")}
            place = {"observation": row["id"], "request": row["call_id"], "round": row["round"]}
            return place | {"norm": row["norm"], "first": first, "vouched": True}

        answers = self._answers.get(image["position"], [])
        best = None if image["best_round"] is None else self._firsts[image["best_round"]] + image["best_slot"]
        fooling = sorted(
            (row for row in answers[1:] if row["fooled"]), key=lambda row: (row["norm"], row["id"] != best)
        )
        columns = {
            "right": bool(answers) and image["clean_prediction"] == image["label"],
            "already_wrong": image["l2"] == 0,
        }
        standing = columns | {
            "label": image["label"],
            "labelled": image["label"] is not None,
            "goal": image["goal"],
            "clean": evidence(answers[0]) if answers else None,
            "corroborated": bool(answers),
            "contenders": [evidence(row) for row in fooling[:6]],
            "answers": len(answers),
        }
        columns |= {"fooled": best is not None, "best_observation": best, "shape": self._shape}
        self._database.update(
            "images", self._own | {"position": image["position"]}, **columns, standing=json.dumps(standing)
        )
        return columns

    def _space(self) -> str | None:
        if (kind := self._campaign["output"]) is None:
            return None
        spec = self._database.rows("targets", id=self._campaign["target_id"])[0]["spec"]
        named = max(max(image["label"] or 0, image["goal"] or 0) for image in self._images) + 1
        complete = kind in ("logits", "probabilities") or bool(spec["class_names"] or spec["classes"])
        shares = kind == "probabilities" or (kind == "top-k" and self._highest_logit <= 0)
        classes = self._campaign["classes"] if complete else max(self._campaign["classes"], named)
        space = {"kind": kind, "classes": classes, "names": spec["class_names"] or [], "complete": complete}
        return json.dumps(space | {"certainty": 1 if shares else None})
