const { configs } = require("@eslint/js");

// Unknown names are left to tsc, which knows the browser's.
module.exports = [configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } }];
