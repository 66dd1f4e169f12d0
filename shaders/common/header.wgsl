#for extension in extensions
enable {{ extension }};
#endfor
#for name in aliases
alias {{ name }} = {{ aliases[name] }};
#endfor
#for name, value in constants
const {{ name }} = {{ value }};
#endfor
