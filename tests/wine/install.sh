#!/usr/bin/env bash
# Usage: install.sh FOLDER PYTHON PACKAGE...
# Fills FOLDER with Windows' Python, this project's wheel and the packages, and writes FOLDER/python, which runs it under Wine.
# It needs micromamba, and Debian's wine and wine64.
set -euo pipefail
root="$1" python="$2" version=3.14
shift 2

rm -rf "$root"
micromamba create --quiet --yes --prefix "$root" --platform win-64 --channel conda-forge "python=$version"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$root" .
# pip reads markers for this system, and so would leave out the colorama that pytest needs on Windows.
"$python" -m pip install --quiet --no-compile --target "$root/Lib/site-packages" --platform win_amd64 \
    --python-version "$version" --only-binary=:all: "$root"/*.whl colorama "$@"

# Wine 8 has neither the WMI service nor CopyFile2.
rm "$root/DLLs/_wmi.pyd"
echo 'import _winapi; del _winapi.CopyFile2' > "$root/Lib/site-packages/sitecustomize.py"

cat > "$root/wine" <<END
#!/usr/bin/env bash
set -o pipefail
export WINEPREFIX="$root/prefix" WINEDEBUG=-all KMP_AFFINITY=disabled WINEPATH="Z:$root/Library/bin"
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b'
wine "\$@" < /dev/null 2>&1 | cat  # Python cannot start there unless its output is a pipe
END
printf '#!/bin/sh\nexec "%s/wine" "%s/python.exe" "$@"\n' "$root" "$root" > "$root/python"
chmod +x "$root/wine" "$root/python"
"$root/wine" winecfg -v win10
