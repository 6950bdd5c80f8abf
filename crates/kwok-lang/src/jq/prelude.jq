# Loaded after jaq's library: what jq has and jaq lacks or does otherwise.

# jq creates the containers on the way to an assigned path.
def _update(f; change): reduce path(f) as $path (.; _make_path($path)) | f |= change;
def setpath($path; $value): _make_path($path) | getpath($path) = $value;

def IN(source): . as $value | any(source; . == $value);
def IN(source; others): any(source | IN(others); .);
def INDEX(source; key): reduce source as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def leaf_paths: paths(scalars);
def join($separator): map(if . == null then "" end) | reduce (.[:1][], (.[1:][] | $separator, .)) as $part (""; . + ($part | tostring));

# jaq's would find the groups of the match too, which costs far more.
def test(pattern; flags): _test(pattern; flags);
def test(pattern): _test(pattern; "");
