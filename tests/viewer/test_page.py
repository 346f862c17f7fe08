"""The page's scripts are joined into one."""

import re
from collections import Counter

from timeslip.viewer.page import page


def test_no_script_replaces_a_function_of_another():
    html, _ = page()
    names = Counter(re.findall(r"^(?:async )?(?:function|const|let|class) (\w+)", html, re.MULTILINE))
    assert names["link"] == 1
    assert [name for name, times in names.items() if times > 1] == []
