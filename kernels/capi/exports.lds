{
  global: tokendraw_*;
  local: *;
};
