"""Reads and submits a page's form as a browser would, without one."""

import re
from html.parser import HTMLParser


class FormParser(HTMLParser):
    """Collects the `values` that a browser would post from a page, and its field `errors`."""

    def __init__(self, response):
        super().__init__()
        assert response.status_code == 200
        self.values, self.errors, self._text_target = {}, {}, None
        self.feed(response.content.decode())

    def handle_starttag(self, tag, attribute_pairs):
        attrs = dict(attribute_pairs)
        if tag == "input" and attrs.get("name") and attrs.get("type") != "file":
            self.values[attrs["name"]] = attrs.get("value", "")
            if attrs.get("type") != "hidden":
                self.values[attrs["name"]] = re.sub("[\r\n]", "", attrs.get("value", ""))
        elif tag == "select":
            self._select = attrs["name"]
        elif tag == "option" and ("selected" in attrs or self._select not in self.values):
            self.values[self._select] = attrs["value"]
        elif tag == "textarea":
            self._text_target = (self.values, attrs["name"])
        elif attrs.get("id", "").endswith("-error"):
            self._text_target = (self.errors, attrs["id"].removesuffix("-error"))

    def handle_data(self, data):
        if self._text_target:
            self._text_target[0][self._text_target[1]] = re.sub(
                "\r\n?|\n", "\r\n", data.removeprefix("\n")
            )

    def handle_endtag(self, tag):
        self._text_target = None


def submit_form(web_client, url, changes=None, **options):
    return web_client.post(url, FormParser(web_client.get(url)).values | (changes or {}), **options)
