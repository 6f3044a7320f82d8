"""Read scanned invoices, ask a person about the doubtful ones, and post them as one batch.

dagflow run --graph graphs/invoices.py --id march   # scripted; add --model NAME for a real one
dagflow show march                                  # one invoice does not add up
dagflow reject march && dagflow resume march        # the batch fails, and its postings are reversed

`dagflow approve march --value JSON` mends that invoice instead. If nobody answers for three days,
`dagflow resume --due` or the service sets it aside, and the rest of the batch stands.
"""

from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from dagflow import Agent, File, approval, current, flow, task
from dagflow.models import FakeModel

SCANS = Path(__file__).with_name("scans")
THREE_DAYS = 3 * 86_400


class Invoice(BaseModel):
    supplier: str
    number: str
    net: Decimal
    tax: Decimal
    total: Decimal


class Posting(BaseModel):
    entry: str
    invoice: Invoice


@task(retry=3)
def reverse(posting: Posting) -> str:
    # This and `post` stand in for an accounting system, and change nothing.
    return f"Reversed entry {posting.entry}."


@task(undo=reverse, retry=3)
def post(invoice: Invoice) -> Posting:
    """A real one sends the key along, so that no retry posts an invoice twice."""
    return Posting(entry=current().key[:8], invoice=invoice)


@flow
def post_if_approved(invoice: Invoice | None):
    return invoice and post(invoice)


@flow
def check(invoice: Invoice):
    if invoice.net + invoice.tax == invoice.total:
        return post(invoice)
    question = f"Invoice {invoice.number} does not add up. Post it?"
    return post_if_approved(approval(invoice, question, timeout=THREE_DAYS).otherwise(None))


@task
def report(postings: dict[str, Posting | None]) -> str:
    return "\n".join(
        f"{scan}: posted {posting.invoice.total}" if posting else f"{scan}: set aside"
        for scan, posting in postings.items()
    )


def script(request):
    """The scripted model reads nothing. It knows the three scans by their names."""
    (scan,) = request.messages[-1].files
    fields = {
        "paper.pdf": ("Example Paper", "P-101", "100.00", "20.00", "120.00"),
        "power.pdf": ("Example Power", "E-7", "250.00", "50.00", "300.00"),
        "repairs.pdf": ("Example Repairs", "R-33", "400.00", "80.00", "840.00"),
    }[scan.name]
    return Invoice(**dict(zip(Invoice.model_fields, fields, strict=True))).model_dump_json()


SCRIPTED = FakeModel(script)


def graph(model=SCRIPTED):
    reader = Agent("reader", "Copy the figures exactly as printed.", model=model, output=Invoice)
    scans = [File(path) for path in sorted(SCANS.glob("*.pdf"))]
    return report({s.name: check(reader("Read this invoice.", {"scan": s})) for s in scans})
