"""From [@key] in a text to citations by author and year, a list of references, and their BibTeX."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Reference(NamedTuple):
    """One entry of references.bib, which has a field on each line."""

    bibtex: str
    fields: dict[str, str]

    @property
    def in_text(self) -> str:
        """Such as "Nadeau and Bengio, 2003"."""
        surnames = [author.partition(",")[0] for author in self.fields["author"].split(" and ")]
        who = " and ".join(surnames) if len(surnames) <= 2 else f"{surnames[0]} et al."
        return f"{who}, {self.fields['year']}"

    @property
    def in_list(self) -> str:
        """With its DOI, if it has one."""
        own = self.fields
        authors = own["author"].replace(" and others", ", et al.").replace(" and ", ", ")
        venue = own.get("journal") or own.get("booktitle") or f"PhD thesis, {own['school']}"
        volume = own.get("volume", "") + (f"({own['number']})" if "number" in own else "")
        place = ", ".join(filter(None, [venue, volume, own.get("pages", "").replace("--", "–")]))
        doi = f" https://doi.org/{own['doi']}" if "doi" in own else ""
        return f"{authors} ({own['year']}). {own['title']}. {place}.{doi}"


@cache
def _references() -> dict[str, Reference]:
    text = (files("bidsapp.reports") / "templates/references.bib").read_text(encoding="utf-8")
    references = {}
    for entry in text.strip().split("\n\n"):
        fields = dict(re.findall(r"(?m)^  (\w+) = \{+(.*?)\}+,?$", entry))
        references[re.split("[{,]", entry)[1]] = Reference(entry, fields)
    return references


def with_references(text: str) -> tuple[str, str]:
    """The Markdown with its citations written out and its references listed; and the BibTeX of those."""
    references = _references()
    cited = set()

    def written_out(citation: re.Match[str]) -> str:
        keys = re.findall(r"@(\w+)", citation[0])
        if not references.keys() >= set(keys):  # a user's own text
            return citation[0]
        cited.update(keys)
        return f"({'; '.join(references[key].in_text for key in keys)})"

    text = re.sub(r"\[@[^\]]+\]", written_out, text)
    listed = [references[key] for key in sorted(cited)]
    paragraphs = [text, "## References", *(own.in_list for own in listed)] if listed else [text]
    return "\n\n".join(paragraphs) + "\n", "\n\n".join(own.bibtex for own in listed) + "\n"
